#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "common/base/byte_units.hpp"
#include "tests/algorithms/layouts.hpp"
#include "tests/algorithms/simulation.hpp"
#include "worker/algorithms/choice.hpp"

namespace rallypoint::detail::testing {
namespace {

int ceil_log2(int number) { return static_cast<int>(std::bit_width(static_cast<unsigned>(number - 1))); }

/// Whatever the table gives this team, for any size of buffer.
std::set<Algorithm> algorithms_for(Pattern pattern, const TeamShape& team) {
  std::set<Algorithm> found{choose(pattern, team, 0).algorithm};
  for (std::size_t bytes = kibibyte; bytes <= 1024 * mebibyte; bytes *= 2) {
    found.insert(choose(pattern, team, bytes).algorithm);
  }
  return found;
}

std::uint64_t total_of(const TeamShape& team, int part) {
  std::uint64_t sum = 0;
  for (int member = 0; member < team.size; ++member) sum += contribution(member, part).sum;
  return sum;
}

bool has_right_result(Pattern pattern, const TeamShape& team, int root, const std::vector<SimulatedMember>& members,
                      int self) {
  const std::vector<Symbol>& parts = members[self].parts;
  const auto each_part = [&](const auto& is_right) {
    for (int part = 0; part < std::ssize(parts); ++part) {
      if (!is_right(part)) return false;
    }
    return true;
  };
  const int own_part = parts.size() == 1 ? 0 : self;
  switch (pattern) {
    case Pattern::allreduce:
      if (self != 0) return parts == members[0].parts;
      return each_part([&](int part) { return parts[part].sum == total_of(team, part); });
    case Pattern::reduce:
      return self != 0 || parts[0].sum == total_of(team, 0);
    case Pattern::broadcast:
    case Pattern::unchecked_broadcast:
      return parts == std::vector{contribution(root, 0)};
    case Pattern::allgather:
      return std::ssize(parts) == team.size && each_part([&](int i) { return parts[i] == contribution(i, i); });
    case Pattern::reduce_scatter:
      return parts.at(own_part).sum == total_of(team, own_part);
  }
  return false;
}

std::string find_flaw(Pattern pattern, Algorithm algorithm, const TeamShape& team, int root) {
  std::vector<SimulatedMember> members = prepare(algorithm, team, root);
  if (std::string flaw = simulate(team, members); !flaw.empty()) return flaw;
  for (int self = 0; self < team.size; ++self) {
    if (!has_right_result(pattern, team, root, members, self)) return "wrong result at " + std::to_string(self);
    const bool must_hear_all = pattern != Pattern::unchecked_broadcast && (pattern != Pattern::reduce || self == 0);
    const auto& heard = members[self].heard;
    if (must_hear_all ? static_cast<int>(heard.count()) < team.size
                      : pattern == Pattern::unchecked_broadcast && !heard[root]) {
      return "no agreement at " + std::to_string(self);
    }
  }
  return {};
}

void check_every_team(Pattern pattern) {
  const bool rooted = pattern == Pattern::broadcast || pattern == Pattern::unchecked_broadcast;
  for (int size = 1; size <= largest_world; ++size) {
    std::set<int> roots{0};
    if (rooted) roots = {0, size / 3, size / 2, size - 1};
    for (int root = 0; rooted && size <= 20 && root < size; ++root) roots.insert(root);
    // Between them, these reach every radix of the tree, and sparse teams as well as full ones.
    for (const int cpus : {size, size % 2 == 0 ? (size + 1) / 2 : (size + 2) / 3, 1}) {
      const TeamShape team{.size = size, .cpus = cpus};
      for (const Algorithm algorithm : algorithms_for(pattern, team)) {
        for (const int root : roots) {
          INFO("size ", size, ", cpus ", cpus, ", root ", root);
          REQUIRE(find_flaw(pattern, algorithm, team, root) == "");
        }
      }
    }
  }
}

std::vector<int> random_hosts(int world_size, std::mt19937& random) {
  std::uniform_int_distribution<int> any_count(1, world_size);
  const int host_count = std::min(any_count(random), any_count(random));
  std::vector<int> hosts(world_size);
  // The lower of two draws makes the hosts uneven.
  for (int& host : hosts) host = std::min(any_count(random) % host_count, any_count(random) % host_count);
  if (any_count(random) % 2 == 0) std::ranges::sort(hosts);
  return hosts;
}

/// Runs one phase of a two-level collective on the ranks `team`, from where the last phase left them.
void run_phase(Pattern pattern, const std::vector<Placement>& team, TeamSlot Placement::* slot,
               std::vector<SimulatedMember>& world) {
  const TeamShape shape = (team.front().*slot).shape;
  REQUIRE(shape.size == std::ssize(team));
  std::vector<SimulatedMember> members;
  for (const Placement& placement : team) {
    const int self = (placement.*slot).member;
    REQUIRE(self == std::ssize(members));
    std::vector<int> ranks;
    for (const int neighbour : shape.neighbours(self)) ranks.push_back(team[neighbour].rank);
    REQUIRE((placement.*slot).neighbour_ranks == ranks);
    members.push_back(world[placement.rank]);
    members.back().schedule = choose(pattern, shape, 8).algorithm({.team = shape, .self = self});
  }
  REQUIRE(simulate(shape, members) == "");
  for (int member = 0; member < shape.size; ++member) world[team[member].rank] = members[member];
}

void check_links(const Topology& topology, int world_size) {
  std::vector<std::vector<int>> peers(world_size);
  for (int rank = 0; rank < world_size; ++rank) peers[rank] = topology.peers(rank);
  for (int rank = 0; rank < world_size; ++rank) {
    REQUIRE(std::ssize(peers[rank]) <= std::max(8, 4 * ceil_log2(world_size)));
    REQUIRE(std::ranges::all_of(peers[rank],
                                [&](int peer) { return peer != rank && std::ranges::count(peers[peer], rank) == 1; }));
  }
}

}  // namespace

TEST_CASE("every allreduce gives all members the same full sum") { check_every_team(Pattern::allreduce); }
TEST_CASE("every reduce gives the first member the full sum") { check_every_team(Pattern::reduce); }
TEST_CASE("every broadcast delivers from any root, with agreement") { check_every_team(Pattern::broadcast); }
TEST_CASE("every spread delivers from any root") { check_every_team(Pattern::unchecked_broadcast); }
TEST_CASE("every allgather gives all members all parts") { check_every_team(Pattern::allgather); }
TEST_CASE("every reduce-scatter gives each member the sum of its part") { check_every_team(Pattern::reduce_scatter); }

TEST_CASE("the checks catch an algorithm that is used out of its place") {
  CHECK(find_flaw(Pattern::allreduce, tree_reduce, {.size = 4, .cpus = 4}, 0) == "wrong result at 1");
  CHECK(find_flaw(Pattern::broadcast, unchecked_tree_broadcast, {.size = 4, .cpus = 4}, 0) == "no agreement at 0");
  CHECK(find_flaw(Pattern::allreduce, ring_allreduce, {.size = 40, .cpus = 1}, 0) == "no such link");
  const Algorithm all_send_first = [](const ScheduleInput& input) {
    return Schedule{.steps = {{.to = 1 - input.self}, {.from = 1 - input.self}}};
  };
  CHECK(find_flaw(Pattern::allreduce, all_send_first, {.size = 2, .cpus = 2}, 0) == "deadlock");
}

TEST_CASE("with a CPU for each member, small collectives take a logarithmic number of rounds") {
  for (int size = 2; size <= largest_world; ++size) {
    const TeamShape team{.size = size, .cpus = size};
    for (const Pattern pattern :
         {Pattern::allreduce, Pattern::broadcast, Pattern::allgather, Pattern::reduce_scatter}) {
      std::vector<SimulatedMember> members = prepare(choose(pattern, team, 8 * kibibyte).algorithm, team, size - 1);
      REQUIRE(simulate(team, members) == "");
      const int limit = pattern == Pattern::allgather ? 2 * ceil_log2(size) : ceil_log2(size) + 1;
      INFO("size ", size, ", pattern ", static_cast<int>(pattern));
      REQUIRE(std::ranges::max(members, {}, &SimulatedMember::rounds).rounds <= limit);
    }
  }
}

TEST_CASE("a step that reduces into what it sends fits in one chunk") {
  for (int size = 2; size <= largest_world; ++size) {
    for (const int cpus : {1, (size + 1) / 2, size}) {
      for (const Pattern pattern : {Pattern::allreduce, Pattern::reduce_scatter}) {
        const Choice choice = choose(pattern, {.size = size, .cpus = cpus}, chunk_bytes + 1);
        const Schedule schedule = choice.algorithm({.team = {.size = size, .cpus = cpus}});
        REQUIRE(std::ranges::none_of(schedule.steps, [](const Step& step) {
          return step.arrival == Step::Arrival::reduce && step.sent == step.received;
        }));
      }
    }
  }
}

TEST_CASE("over random host layouts, links are few and two levels give every rank the sum") {
  for (int world_size = 1; world_size <= largest_world; ++world_size) {
    for (const int cpus : {1, 4, 256}) {
      const unsigned seed = world_size * 1000 + cpus;
      INFO("seed ", seed);
      std::mt19937 random(seed);
      const std::vector<int> hosts = random_hosts(world_size, random);
      const Topology topology = topology_of(hosts, cpus);
      check_links(topology, world_size);

      std::vector<Placement> by_position(world_size);
      std::vector<SimulatedMember> world = prepare(tree_reduce, {.size = world_size});
      for (int rank = 0; rank < world_size; ++rank) {
        const Placement placement = topology.placement(rank);
        REQUIRE(placement.local_world_size == std::ranges::count(hosts, hosts[rank]));
        by_position.at(placement.position) = placement;
      }
      REQUIRE(by_position[0].in_rank_order == std::ranges::is_sorted(by_position, {}, &Placement::rank));
      std::vector<std::vector<Placement>> teams;
      std::vector<Placement> leaders;
      for (const Placement& placement : by_position) {
        if (placement.local.member == 0) {
          teams.emplace_back();
          leaders.push_back(placement);
        }
        REQUIRE(hosts[placement.rank] == hosts[leaders.back().rank]);
        teams.back().push_back(placement);
      }

      for (const auto& team : teams) run_phase(Pattern::reduce, team, &Placement::local, world);
      run_phase(Pattern::allreduce, leaders, &Placement::hosts, world);
      for (const auto& team : teams) run_phase(Pattern::unchecked_broadcast, team, &Placement::local, world);
      REQUIRE(world[0].parts[0].sum == total_of({.size = world_size}, 0));
      REQUIRE(std::ranges::all_of(world, [&](const SimulatedMember& rank) {
        return rank.parts == world[0].parts && static_cast<int>(rank.heard.count()) == world_size;
      }));
    }
  }
}

TEST_CASE("a leader with a full host and many other hosts stays within the bound on links") {
  for (int world_size = 2; world_size <= 1100; world_size += 1 + world_size / 40) {
    for (int local_size = 1; local_size <= world_size; local_size += 1 + local_size / 8) {
      std::vector<int> hosts(world_size);
      // The full host sits in the middle of the others, where the ring and the hypercube share fewest links.
      const int first = (world_size - local_size) / 3;
      for (int rank = 0; rank < world_size; ++rank)
        hosts[rank] = rank > first && rank < first + local_size ? first : rank;
      INFO(local_size, " of ", world_size);
      REQUIRE(std::ssize(topology_of(hosts, 1).peers(first)) <= std::max(8, 4 * ceil_log2(world_size)));
    }
  }
}

TEST_CASE("hundreds of ranks on a few CPUs are linked by a tree alone") {
  const Topology topology = topology_of(std::vector<int>(1024), 2);
  std::size_t link_ends = 0;
  for (int rank = 0; rank < 1024; ++rank) link_ends += topology.peers(rank).size();
  CHECK(link_ends == 2 * 1023);
}

TEST_CASE("ranks pinned to a core each are not crowded, and ranks confined to one core are") {
  std::vector<RankLocation> locations(4);
  CHECK(Topology(locations).placement(0).local.shape.oversubscribed());
  for (int rank = 0; rank < 4; ++rank) locations[rank].first_cpu = rank;
  CHECK_FALSE(Topology(locations).placement(0).local.shape.oversubscribed());
}

TEST_CASE("one unwilling rank keeps its own host, and no other, from sharing memory") {
  const std::vector<RankLocation> locations{
      {.host_id = "a"}, {.host_id = "a", .allows_shared_memory = false}, {.host_id = "b"}, {.host_id = "b"}};
  CHECK_FALSE(Topology(locations).placement(0).shared_memory);
  CHECK(Topology(locations).placement(2).shared_memory);
}

}  // namespace rallypoint::detail::testing
