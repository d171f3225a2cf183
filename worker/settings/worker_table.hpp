#pragma once

#include <rallypoint/worker_settings.hpp>

#include "common/settings/setting.hpp"

namespace rallypoint::detail {

/// Every worker setting, tied to the members of `settings`.
SettingsTable worker_table(WorkerSettings& settings);

/// `host:port` from DMLC_TRACKER_URI and DMLC_TRACKER_PORT, if they are set. Only one of them is an error.
std::optional<std::string> dmlc_tracker_from_environment();

}  // namespace rallypoint::detail
