#pragma once

#include <cstddef>
#include <cstring>
#include <span>

namespace rallypoint::detail {

/// For bytes that another core has just written, or has read and will read again. `memcpy` writes whole cache lines
/// without first fetching them, which between cores that share no cache is three times as fast as a loop of stores.
inline void copy_between_cores(std::byte* to, std::span<const std::byte> from) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
}

}  // namespace rallypoint::detail
