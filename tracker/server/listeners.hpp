#pragma once

#include <string>
#include <vector>

#include "common/base/descriptor.hpp"
#include "tracker/settings/tracker_config.hpp"

namespace rallypoint::detail {

/// Listens as `host` and `port` say. The one that workers should use comes first.
std::vector<Descriptor> open_listeners(const TrackerConfig& config);

/// What workers dial: `advertise`, or else where `listener` can be reached.
Address public_address(const TrackerConfig& config, const Descriptor& listener);

/// The address at which other hosts reach `listener`; empty if they cannot.
std::string outward_host(const Descriptor& listener);

}  // namespace rallypoint::detail
