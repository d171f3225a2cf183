#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/address.hpp"
#include "common/base/time.hpp"

namespace rallypoint::detail {

/// A short blocking exchange with the tracker at `address`. Sends `opening`, then gives each piece of input to `reply`
/// and sends what that returns, until it returns nothing or the tracker hangs up. An exception from `reply` passes
/// through. Throws `tracker_lost` if there is no connection, or no end within `limit`.
void blocking_request(const Address& address, Duration limit, std::string_view opening,
                      const std::function<std::optional<std::string>(std::string_view input)>& reply);

}  // namespace rallypoint::detail
