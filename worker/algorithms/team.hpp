#pragma once

#include <rallypoint/types.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "common/base/data_type.hpp"
#include "common/reduce/reduce.hpp"
#include "common/reduce/short_float_sum.hpp"

namespace rallypoint::detail {

using ByteSpan = std::span<std::byte>;
/// Member i's part of a buffer runs from offset `bounds[i]` to `bounds[i + 1]`.
using Bounds = std::span<const std::size_t>;
/// One part for each member, wherever they lie.
using Shares = std::span<const ByteSpan>;
using Terms = std::span<const std::span<const std::byte>>;

struct Reduction {
  ReduceKernel kernel = nullptr;
  std::size_t element_size = 1;
  /// If set, it takes the kernel's place, and must be given all ranks' terms at once: see `Team::terms_at_once`.
  const ShortFloatSum* whole = nullptr;
  /// For a mean, what `finish` divides the sums by.
  int divisor = 1;
  DataType type = DataType::uint8;

  void operator()(std::byte* out, const std::byte* left, const std::byte* right, std::size_t bytes) const {
    if (whole != nullptr) return whole->add_all(out, std::array{left, right}, bytes / element_size);
    if (bytes != 0) kernel(out, left, right, bytes / element_size);
  }
  /// Whoever adds the last term to a total calls this, while that is in the cache.
  void finish(ByteSpan total) const {
    if (divisor != 1) divide(total.data(), total.size() / element_size, type, divisor);
  }
  /// For a team that holds only some of the terms.
  [[nodiscard]] Reduction unfinished() const {
    Reduction subtotal = *this;
    subtotal.divisor = 1;
    return subtotal;
  }
  /// Where part `part` begins when `bytes` are cut, between elements, into `parts` nearly equal parts.
  [[nodiscard]] std::size_t cut(std::size_t bytes, int part, int parts) const {
    return bytes / element_size * part / parts * element_size;
  }
};

inline Reduction reduction_of(DataType type, Op op) {
  return {.kernel = reduce_kernel(type, op), .element_size = size_of(type), .type = type};
}

/// The collectives of one team, over one transport. All but `reduce_terms` work in place. Unless noted, a member
/// returns only when it has heard all others (see schedule.hpp).
class Team {
 public:
  virtual ~Team() = default;

  /// How many members' terms it can bring together before it adds any.
  [[nodiscard]] virtual int terms_at_once() const = 0;

  virtual void allreduce(ByteSpan data, Reduction reduction) = 0;
  virtual void broadcast(ByteSpan data, int root) = 0;
  virtual void allgather(ByteSpan data, Bounds bounds) = 0;
  /// Leaves the result in each member's own part.
  virtual void reduce_scatter(ByteSpan data, Bounds bounds, Reduction reduction) = 0;

  // These two are for long parts, and not for a team that is `tree_only`.
  virtual void allgather_shares(Shares shares) = 0;
  /// Reduces everyone's `terms[i]` into member i's `result`, which may be its own term.
  virtual void reduce_terms(Terms terms, ByteSpan result, Reduction reduction) = 0;

  // Only member 0 is sure to get the result of these two, and to hear all others.
  virtual void reduce(ByteSpan data, Reduction reduction) = 0;
  virtual void merge(Bytes& value, const Merge& merge) = 0;

  /// Members are sure to hear only the root.
  virtual void unchecked_broadcast(ByteSpan data, int root) = 0;
};

/// What lies of `data` within `size` bytes from `offset`, which may be nothing.
template <class Byte>
std::span<Byte> clip(std::span<Byte> data, std::size_t offset, std::size_t size) {
  offset = std::min(offset, data.size());
  return data.subspan(offset, std::min(size, data.size() - offset));
}

template <class Byte>
std::span<Byte> between(std::span<Byte> data, std::size_t begin, std::size_t end) {
  return data.subspan(begin, end - begin);
}

std::size_t longest_of(const auto& parts) {
  return std::ranges::max(parts, {}, [](const auto& part) { return part.size(); }).size();
}

/// Room that `scratch` keeps for later calls: fresh pages cost more than the copy into them.
inline ByteSpan room_in(Bytes& scratch, std::size_t size) {
  if (scratch.size() < size) scratch = Bytes(size);
  return ByteSpan(scratch).first(size);
}

template <class T>
ByteSpan bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

/// An empty buffer counts as one block, because its call must still be agreed on.
void for_each_block(ByteSpan data, std::size_t block_bytes, const auto& visit) {
  do {
    const ByteSpan block = clip(data, 0, block_bytes);
    visit(block);
    data = data.subspan(block.size());
  } while (!data.empty());
}

}  // namespace rallypoint::detail
