// A part of kernels.cpp, and so compiled once for each instruction set. xxHash's functions are static here.
#pragma once

// AVX2 already outruns the memory, and g++ 12 warns falsely about xxHash's AVX-512.
#ifdef __AVX2__
#define XXH_VECTOR XXH_AVX2
#endif
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace rallypoint::detail {

/// Memory, not the hash, sets the pace. So each piece is hashed while the cache still holds it, and the copy bypasses
/// the cache, which would first read every line that it overwrites.
static std::uint64_t copy_and_hash(std::byte* to, const std::byte* from, std::size_t size) {
  constexpr std::size_t line_size = 64;
  constexpr std::size_t piece_size = 1024;
  constexpr std::size_t read_ahead = 2 * piece_size;
  XXH3_state_t hash{};
  XXH3_64bits_reset(&hash);
  const auto plain_piece = [&](std::size_t begin, std::size_t length) {
    if (length == 0) return;
    std::memcpy(to + begin, from + begin, length);
    XXH3_64bits_update(&hash, from + begin, length);
  };

  std::size_t done = size < line_size ? 0 : -reinterpret_cast<std::uintptr_t>(to) % line_size;
  plain_piece(0, done);
  for (; size - done >= piece_size + read_ahead; done += piece_size) {
#ifdef __x86_64__
    for (std::size_t line = done; line < done + piece_size; line += line_size) {
      __builtin_prefetch(from + line + read_ahead);
      for (std::size_t at = line; at < line + line_size; at += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
      }
    }
    XXH3_64bits_update(&hash, from + done, piece_size);
#else
    plain_piece(done, piece_size);
#endif
  }
  plain_piece(done, size - done);
#ifdef __x86_64__
  _mm_sfence();
#endif
  return XXH3_64bits_digest(&hash);
}

}  // namespace rallypoint::detail
