#include <doctest/doctest.h>

#include <cstdint>
#include <vector>

#include "tests/algorithms/player.hpp"

namespace rallypoint::detail::testing {
namespace {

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

TEST_CASE("collectives are right on a host with more ranks than one exchange holds") {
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
      for (const LinkTraffic& link : engine.links()) sent += link.sent;
      return sent;
    };
    const std::uint64_t before = sent_on_links();
    CHECK(Player{engine, rank, 8}.allreduce(bytes / 4));
    const std::uint64_t least = rank < 4 ? 2 * bytes * 3 / 4 : 0;
    CHECK(sent_on_links() - before >= least);
    CHECK(sent_on_links() - before <= least + least / 100);
  });
}

}  // namespace rallypoint::detail::testing
