#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "tests/algorithms/engine_group.hpp"

namespace rallypoint::detail::testing {

using Values = std::vector<std::uint32_t>;

/// Element i is `scale * (first + i) + offset`, so that the sum of such sequences is another.
inline Values sequence(std::size_t count, std::uint32_t scale, std::uint32_t offset, std::size_t first = 0) {
  Values values(count);
  std::uint32_t* const data = values.data();
  for (std::size_t i = 0; i < count; ++i) data[i] = scale * static_cast<std::uint32_t>(first + i) + offset;
  return values;
}

inline Values values_of(int rank, std::size_t count) { return sequence(count, 2654435761U, rank * rank); }

inline Values summed(int world_size, std::size_t count, std::size_t first = 0) {
  std::uint32_t squares = 0;
  for (int rank = 0; rank < world_size; ++rank) squares += rank * rank;
  return sequence(count, 2654435761U * world_size, squares, first);
}

inline std::span<std::byte> writable(Values& values) { return std::as_writable_bytes(std::span(values)); }

/// One rank's side of each collective. Each says whether the result was right.
struct Player {
  Engine& engine;
  int rank;
  int world_size;
  Claims claims{};

  void perform(Operation operation) const {
    operation.call.claims = claims;
    engine.perform(operation);
  }

  [[nodiscard]] bool allreduce(std::size_t count) const {
    Values values = values_of(rank, count);
    perform(sum_of(values));
    return values == summed(world_size, count);
  }

  [[nodiscard]] bool broadcast(std::size_t count, int root) const {
    Values values = values_of(rank, count);
    perform({.call = {.kind = CallKind::broadcast, .count = count, .root = root}, .output = writable(values)});
    return values == values_of(root, count);
  }

  /// Every third rank has nothing.
  [[nodiscard]] std::vector<std::size_t> uneven_counts(std::size_t total) const {
    std::vector<std::size_t> counts(world_size);
    for (int other = 0; other < world_size; ++other) counts[other] = other % 3 * (total / world_size + 1);
    return counts;
  }

  [[nodiscard]] static Values gathered(const std::vector<std::size_t>& counts) {
    Values all;
    for (int other = 0; other < std::ssize(counts); ++other) {
      const Values part = values_of(other, counts[other]);
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }

  [[nodiscard]] bool allgather(std::size_t total) const {
    const std::size_t count = total / world_size;
    Values mine = values_of(rank, count);
    Values all(count * world_size);
    perform({.call = {.kind = CallKind::allgather}, .input = writable(mine), .output = writable(all)});
    return all == gathered(std::vector(world_size, count));
  }

  [[nodiscard]] bool allgatherv(std::size_t total) const {
    const std::vector<std::size_t> counts = uneven_counts(total);
    Values mine = values_of(rank, counts[rank]);
    Values all;
    std::vector<std::size_t> sizes;
    const std::function<void*(std::size_t)> allocate = [&](std::size_t bytes) {
      all.resize(bytes / 4);
      return all.data();
    };
    perform({.call = {.kind = CallKind::allgatherv}, .input = writable(mine), .allocate = &allocate, .sizes = &sizes});
    return all == gathered(counts) && sizes.at(rank) == 4 * counts[rank];
  }

  [[nodiscard]] bool reduce_scatter(std::size_t total) const {
    const std::vector<std::size_t> counts = uneven_counts(total);
    Values all = values_of(rank, std::reduce(counts.begin(), counts.end()));
    Values mine(counts[rank]);
    perform({.call = {.kind = CallKind::reduce_scatter, .type = DataType::uint32},
             .input = writable(all),
             .output = writable(mine),
             .counts = counts});
    return mine == summed(world_size, mine.size(), std::reduce(counts.begin(), counts.begin() + rank));
  }

  /// The result takes the place of this rank's block, or of the first.
  [[nodiscard]] bool reduce_scatter_in_place(std::size_t total, bool is_own_block) const {
    const std::size_t count = total / world_size;
    Values all = values_of(rank, count * world_size);
    const std::span mine = std::span(all).subspan(is_own_block ? rank * count : 0, count);
    perform({.call = {.kind = CallKind::reduce_scatter, .type = DataType::uint32},
             .input = writable(all),
             .output = std::as_writable_bytes(mine)});
    return Values(mine.begin(), mine.end()) == summed(world_size, count, rank * count);
  }

  /// Rank r holds `4 + 2 r` everywhere, so a division too many or too few shows.
  [[nodiscard]] bool mean(std::size_t total, CallKind kind) const {
    const std::size_t count = total / world_size;
    std::vector<float> all(count * world_size, static_cast<float>(4 + 2 * rank));
    std::vector<float> block(count);
    std::vector<float>& result = kind == CallKind::reduce_scatter ? block : all;
    const bool gets_result = kind != CallKind::reduce || rank == 1 % world_size;
    perform({.call = {.kind = kind, .type = DataType::float32, .op = Op::mean, .root = 1 % world_size},
             .input = std::as_bytes(std::span(all)),
             .output = std::as_writable_bytes(std::span(result).first(gets_result ? result.size() : 0))});
    const std::vector expected(result.size(), static_cast<float>(3 + world_size));
    return !gets_result || result.empty() || std::memcmp(result.data(), expected.data(), 4 * result.size()) == 0;
  }

  [[nodiscard]] bool allreducev(std::size_t total) const {
    const std::size_t size = total / world_size + 1;
    Bytes value(size, static_cast<std::byte>(rank));
    const Merge append = [](Bytes& so_far, const Bytes& next) {
      so_far.insert(so_far.end(), next.begin(), next.end());
    };
    perform({.call = {.kind = CallKind::allreducev}, .value = &value, .merge = &append});
    std::vector<int> seen(world_size);
    for (std::size_t offset = 0; offset < value.size(); offset += size) ++seen.at(static_cast<int>(value[offset]));
    return value.size() == size * world_size && seen == std::vector(world_size, 1);
  }
};

}  // namespace rallypoint::detail::testing
