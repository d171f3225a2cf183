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

/// Takes these cache lines from the core that read them last, without waiting for them.
inline void claim_for_writing(std::span<std::byte> bytes) {
  for (std::size_t offset = 0; offset < bytes.size(); offset += 64) {
#if defined(__x86_64__)
    asm volatile("prefetchw %0" : : "m"(bytes[offset]));  // The builtin would only fetch it for reading.
#else
    __builtin_prefetch(&bytes[offset], 1);
#endif
  }
}

}  // namespace rallypoint::detail
