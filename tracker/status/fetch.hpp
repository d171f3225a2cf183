#pragma once

#include <string>
#include <string_view>

#include "common/base/address.hpp"
#include "common/base/time.hpp"

namespace rallypoint::detail {

/// The body of `/status` from the tracker at `address`. Throws `refused` if it wants another viewing key, and
/// `tracker_lost` if no whole status comes within `limit`.
std::string fetch_status(const Address& address, std::string_view key, Duration limit);

/// `key` is empty for a job without a token.
std::string status_page_url(const Address& address, std::string_view key);

}  // namespace rallypoint::detail
