#pragma once

#include <cstdint>

namespace rallypoint::detail {

/// Never reused, and larger for a newer connection.
using ConnectionId = std::uint64_t;

}  // namespace rallypoint::detail
