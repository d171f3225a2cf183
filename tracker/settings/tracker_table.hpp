#pragma once

#include <rallypoint/tracker_settings.hpp>

#include "common/settings/setting.hpp"

namespace rallypoint::detail {

/// Every tracker setting, tied to the members of `settings`.
SettingsTable tracker_table(TrackerSettings& settings);

}  // namespace rallypoint::detail
