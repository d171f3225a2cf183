#pragma once

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace rallypoint::detail {

/// For bytes that another core has just written, or has read and will read again. `memcpy` writes whole cache lines
/// without first fetching them, which between cores that share no cache is three times as fast as a loop of stores.
inline void copy_between_cores(std::byte* to, std::span<const std::byte> from) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
}

/// For a part of a buffer that is too large to stay in the cache.
inline void copy_past_the_cache(std::byte* to, std::span<const std::byte> from) {
  std::size_t done = 0;
#if defined(__x86_64__)
  done = std::min(from.size(), -std::bit_cast<std::uintptr_t>(to) % 64);
  copy_between_cores(to, from.first(done));
  for (const std::size_t end = done + (from.size() - done) / 64 * 64; done < end; done += sizeof(__m128i)) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from.data() + done));
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + done), bytes);
  }
  _mm_sfence();
#endif
  copy_between_cores(to + done, from.subspan(done));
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
