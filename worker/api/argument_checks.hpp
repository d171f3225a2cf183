#pragma once

#include <rallypoint/arguments.hpp>

#include <cstddef>
#include <functional>
#include <limits>
#include <span>
#include <string_view>

#include "common/base/data_type.hpp"
#include "common/protocol/call.hpp"

/// Each of these throws `invalid_argument`. The refusals are apart from the checks, which every call pays for.
namespace rallypoint::detail {

using Counts = std::span<const std::size_t>;

[[noreturn]] void reject_memory(const void* data, std::size_t size, std::string_view name);
[[noreturn]] void reject_reduction(DataType type, Op op);
[[noreturn]] void reject_count(std::size_t count);
[[noreturn]] void reject_rank(int rank, int size, std::string_view name);
[[noreturn]] void reject_options(const CallOptions& options);

/// Checks that `size` bytes may be read at `data`, as far as that can be known.
inline void expect_memory(const void* data, std::size_t size, std::string_view name) {
  if ((data == nullptr && size != 0) || size > std::numeric_limits<std::ptrdiff_t>::max())
    reject_memory(data, size, name);
}

inline std::span<const std::byte> readable(const void* data, std::size_t size, std::string_view name) {
  expect_memory(data, size, name);
  return {static_cast<const std::byte*>(data), size};
}

inline std::span<std::byte> writable(void* data, std::size_t size, std::string_view name) {
  expect_memory(data, size, name);
  return {static_cast<std::byte*>(data), size};
}

inline std::size_t checked_product(std::size_t count, std::size_t size) {
  std::size_t product = 0;
  if (__builtin_mul_overflow(count, size, &product)) reject_count(count);
  return product;
}

std::size_t checked_sum(Counts counts);

/// Its type must be valid.
inline std::span<std::byte> bytes_in(const Buffer& buffer) {
  return writable(buffer.data, checked_product(buffer.count, size_of(buffer.type)), "the buffer");
}

inline void expect_reduction(DataType type, Op op) {
  if (!is_valid(type) || !is_valid(op) || !applies_to(op, type)) reject_reduction(type, op);
}

inline void expect_rank(int rank, int size, std::string_view name) {
  if (rank < 0 || rank >= size) reject_rank(rank, size, name);
}

void expect_one_count_per_rank(Counts counts, int ranks, std::string_view name = "counts");

inline bool overlap(std::span<const std::byte> one, std::span<const std::byte> other) {
  const std::less<> before;
  return !one.empty() && !other.empty() && before(one.data(), other.data() + other.size()) &&
         before(other.data(), one.data() + one.size());
}

void expect_separate(std::span<const std::byte> input, std::span<const std::byte> output);
/// `part` may also be exactly the bytes of `whole` from `offset`.
void expect_separate_or_own_part(std::span<const std::byte> part, std::span<const std::byte> whole, std::size_t offset);

/// Throws `unsupported` for buffers on a device.
void expect_on_host(const CallOptions& options, CallKind kind);

}  // namespace rallypoint::detail
