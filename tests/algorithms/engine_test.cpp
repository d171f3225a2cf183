#include <doctest/doctest.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <vector>

#include "tests/algorithms/engine_group.hpp"

namespace rallypoint::testing {
namespace {

using Values = std::vector<std::uint32_t>;

/// Element i is `scale * (first + i) + offset`, so that the sum of such sequences is another.
Values sequence(std::size_t count, std::uint32_t scale, std::uint32_t offset, std::size_t first = 0) {
  Values values(count);
  std::uint32_t* const data = values.data();
  for (std::size_t i = 0; i < count; ++i) data[i] = scale * static_cast<std::uint32_t>(first + i) + offset;
  return values;
}

Values values_of(int rank, std::size_t count) { return sequence(count, 2654435761U, rank * rank); }

Values summed(int world_size, std::size_t count, std::size_t first = 0) {
  std::uint32_t squares = 0;
  for (int rank = 0; rank < world_size; ++rank) squares += rank * rank;
  return sequence(count, 2654435761U * world_size, squares, first);
}

std::span<std::byte> writable(Values& values) { return std::as_writable_bytes(std::span(values)); }

/// One rank's side of each collective. Each says whether the result was right.
struct Player {
  Engine& engine;
  int rank;
  int world_size;

  [[nodiscard]] bool allreduce(std::size_t count) const {
    Values values = values_of(rank, count);
    engine.perform(sum_of(values));
    return values == summed(world_size, count);
  }

  [[nodiscard]] bool broadcast(std::size_t count, int root) const {
    Values values = values_of(rank, count);
    engine.perform({.call = {.kind = CallKind::broadcast, .count = count, .root = root}, .output = writable(values)});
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
    engine.perform({.call = {.kind = CallKind::allgather}, .input = writable(mine), .output = writable(all)});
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
    engine.perform(
        {.call = {.kind = CallKind::allgatherv}, .input = writable(mine), .allocate = &allocate, .sizes = &sizes});
    return all == gathered(counts) && sizes.at(rank) == 4 * counts[rank];
  }

  [[nodiscard]] bool reduce_scatter(std::size_t total) const {
    const std::vector<std::size_t> counts = uneven_counts(total);
    Values all = values_of(rank, std::reduce(counts.begin(), counts.end()));
    Values mine(counts[rank]);
    engine.perform({.call = {.kind = CallKind::reduce_scatter, .type = DataType::uint32},
                    .input = writable(all),
                    .output = writable(mine),
                    .counts = counts});
    return mine == summed(world_size, mine.size(), std::reduce(counts.begin(), counts.begin() + rank));
  }

  [[nodiscard]] bool allreducev(std::size_t total) const {
    const std::size_t size = total / world_size + 1;
    Bytes value(size, static_cast<std::byte>(rank));
    const Merge append = [](Bytes& so_far, const Bytes& next) {
      so_far.insert(so_far.end(), next.begin(), next.end());
    };
    engine.perform({.call = {.kind = CallKind::allreducev}, .value = &value, .merge = &append});
    std::vector<int> seen(world_size);
    for (std::size_t offset = 0; offset < value.size(); offset += size) ++seen.at(static_cast<int>(value[offset]));
    return value.size() == size * world_size && seen == std::vector(world_size, 1);
  }
};

void check_collectives(const std::vector<int>& hosts, int cpus, const std::vector<std::size_t>& counts) {
  for (const bool shared_memory : {false, true}) {
    EngineGroup group(hosts, cpus, shared_memory);
    group.run([&](int rank, Engine& engine) {
      const Player player{engine, rank, group.size()};
      for (const std::size_t count : counts) {
        INFO("rank ", rank, ", count ", count, ", shared memory ", shared_memory);
        CHECK(player.allreduce(count));
        for (const int root : {0, group.size() / 2, group.size() - 1}) CHECK(player.broadcast(count, root));
        CHECK(player.allgather(count));
        CHECK(player.allgatherv(count));
        CHECK(player.reduce_scatter(count));
        CHECK(player.allreducev(count));
      }
      engine.close({});
    });
  }
}

/// These lie on either side of every switch between algorithms, and the last takes several blocks and windows.
std::vector<std::size_t> all_counts() { return {0, 1, 5, 2'049, 20'001, 40'003, 600'007}; }

}  // namespace

TEST_CASE("collectives are right on one host") {
  for (const int world_size : {1, 2, 3, 4}) check_collectives(std::vector<int>(world_size), 8, all_counts());
}

TEST_CASE("collectives are right on a crowded host") { check_collectives(std::vector<int>(5), 1, all_counts()); }

TEST_CASE("collectives are right on uneven hosts") { check_collectives({0, 0, 0, 1, 2, 2}, 8, all_counts()); }

TEST_CASE("collectives are right when ranks are scattered over the hosts") {
  check_collectives({0, 1, 0, 2, 1, 3}, 8, all_counts());
}

TEST_CASE("collectives are right on a host with more ranks than one board holds") {
  std::vector<int> hosts(35);
  check_collectives(hosts, 2, {0, 3, 40'003});
  hosts[7] = 1;
  check_collectives(hosts, 2, {0, 3, 40'003});
}

TEST_CASE("ranks that share memory leave their links idle, and others send each byte once per host") {
  EngineGroup group({0, 1, 2, 3, 0, 1, 2, 3}, 8, true);
  constexpr std::size_t bytes = 1U << 20U;
  group.run([&](int rank, Engine& engine) {
    const auto sent_on_links = [&] {
      Activity activity;
      engine.add_traffic(activity);
      std::uint64_t sent = 0;
      for (const LinkTraffic& link : activity.links) sent += link.sent;
      return sent;
    };
    const std::uint64_t before = sent_on_links();
    CHECK(Player{engine, rank, 8}.allreduce(bytes / 4));
    const std::uint64_t least = rank < 4 ? 2 * bytes * 3 / 4 : 0;
    CHECK(sent_on_links() - before >= least);
    CHECK(sent_on_links() - before <= least + least / 100);
  });
}

}  // namespace rallypoint::testing
