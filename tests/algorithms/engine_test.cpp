#include <doctest/doctest.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tests/algorithms/player.hpp"
#include "worker/algorithms/team.hpp"
#include "worker/group/list_packer.hpp"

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
        for (const bool is_own_block : {true, false}) CHECK(player.reduce_scatter_in_place(count, is_own_block));
        for (const CallKind kind : {CallKind::allreduce, CallKind::reduce_scatter, CallKind::reduce}) {
          CHECK(player.mean(count, kind));
        }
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

TEST_CASE("collectives are right on rails") {
  const std::vector<std::size_t> counts{5, 40'003, 150'001};
  check_collectives({0, 1, 2}, 8, {600'007});
  check_collectives({0, 0, 1, 1}, 8, counts);
  check_collectives({0, 1, 2, 2, 0, 1}, 8, counts);
  check_collectives({0, 1, 1, 0, 1}, 1, counts);
  std::vector<int> hosts(21);
  hosts[3] = hosts[20] = 1;
  check_collectives(hosts, 2, {40'003});
}

TEST_CASE("buffers that take several blocks and windows between hosts come out right") {
  EngineGroup({0, 1, 1, 0}, 8, true).run([](int rank, Engine& engine) {
    const Player player{engine, rank, 4};
    CHECK(player.allreduce(8'400'001));
    CHECK(player.reduce_scatter_in_place(4'300'000, false));
  });
}

TEST_CASE("a list is reduced in a window of bounded size, and a buffer that is in it twice is reduced once") {
  EngineGroup({0, 0, 0}, 8, true).run([](int rank, Engine& engine) {
    std::vector<Values> buffers;
    for (const std::size_t count : {200'001, 0, 300'007, 5, 100'003, 250'001, 7})
      buffers.push_back(values_of(rank, count));
    std::vector<ByteSpan> list(buffers.size());
    std::ranges::transform(buffers, list.begin(), writable);
    // Only on rank 1 do the last two lie within others.
    Values apart = values_of(rank, 300'007);
    Values short_apart = values_of(rank, 9);
    list.push_back(rank == 1 ? list[2] : writable(apart));
    list.push_back(rank == 1 ? list[0].first(36) : writable(short_apart));
    Bytes window;
    perform_on_list(engine, {.call = {.kind = CallKind::allreduce, .type = DataType::uint32}, .list = list}, rank,
                    window);
    for (const Values& buffer : buffers) CHECK((buffer == summed(3, buffer.size())));
    CHECK((rank == 1 || (apart == summed(3, apart.size()) && short_apart == summed(3, 9))));
    CHECK(window.size() == engine.packing_bytes());
  });
}

TEST_CASE("collectives are right on a host with more ranks than one exchange holds") {
  std::vector<int> hosts(35);
  check_collectives(hosts, 2, {0, 3, 40'003});
  hosts[7] = 1;
  check_collectives(hosts, 2, {0, 3, 40'003});
}

TEST_CASE("the ranks of a host share its sending equally, and send no byte more than they must") {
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
    const auto expect_to_send = [&](std::uint64_t least, const auto& call) {
      const std::uint64_t before = sent_on_links();
      CHECK(call());
      CHECK(sent_on_links() - before >= least);
      CHECK(sent_on_links() - before <= least + least / 100);
    };
    const Player player{engine, rank, 8};
    expect_to_send(bytes * 3 / 4, [&] { return player.allreduce(bytes / 4); });
    expect_to_send(bytes * 3 / 8, [&] { return player.allgather(bytes / 4); });
    expect_to_send(bytes * 3 / 8, [&] { return player.reduce_scatter_in_place(bytes / 4, true); });
  });
}

}  // namespace rallypoint::detail::testing
