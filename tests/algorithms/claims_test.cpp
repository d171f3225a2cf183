#include <doctest/doctest.h>

#include <array>
#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/base/byte_units.hpp"
#include "tests/algorithms/player.hpp"
#include "worker/algorithms/choice.hpp"

namespace rallypoint::detail::testing {
namespace {

enum class Transport { sockets, shared_memory, threads };

struct Trial {
  Transport transport;
  std::vector<int> hosts;
  int cpus;
  /// Of 4-byte elements.
  std::vector<std::size_t> counts;

  [[nodiscard]] int size() const { return static_cast<int>(hosts.size()); }
  /// All pairs of ranks. In a group of two exchanges, only those among the ends of each.
  [[nodiscard]] std::vector<std::pair<int, int>> pairs() const {
    const auto counts_in = [&](int rank) { return size() <= 16 || rank == 0 || rank >= 15; };
    std::vector<std::pair<int, int>> found;
    for (int one = 0; one < size(); ++one) {
      for (int other = one + 1; other < size(); ++other) {
        if (counts_in(one) && counts_in(other)) found.emplace_back(one, other);
      }
    }
    return found;
  }
  [[nodiscard]] std::unique_ptr<EngineGroup> make_group() const {
    if (transport == Transport::threads) return std::make_unique<EngineGroup>(size());
    return std::make_unique<EngineGroup>(hosts, cpus, transport == Transport::shared_memory);
  }
};

std::vector<Trial> trials() {
  const std::vector<std::size_t> each_algorithm{0, 3, 20'001, 140'003};
  return {{Transport::sockets, {0, 0, 0}, 8, each_algorithm},
          {Transport::sockets, {0, 1, 2, 3}, 8, each_algorithm},
          {Transport::sockets, {0, 0, 0, 0, 0}, 1, {3}},
          {Transport::sockets, {0, 1, 0, 2, 1}, 8, {3, 40'003}},
          {Transport::shared_memory, {0, 0}, 8, {3}},
          {Transport::shared_memory, {0, 0, 0}, 8, {0, 3, 20'001, 40'003}},
          {Transport::shared_memory, {0, 1, 0, 2, 1}, 8, {3, 40'003}},
          {Transport::shared_memory, {0, 1, 0, 1}, 8, {70'001}},
          {Transport::threads, std::vector<int>(3), 8, {3, 40'003}},
          {Transport::threads, std::vector<int>(18), 8, {3}}};
}

struct Collective {
  std::string name;
  bool (*play)(const Player& player, std::size_t count);
};

std::vector<Collective> collectives() {
  return {
      {"barrier", [](const Player& player, std::size_t) { return player.perform({}), true; }},
      {"allreduce", [](const Player& player, std::size_t count) { return player.allreduce(count); }},
      {"broadcast", [](const Player& player, std::size_t count) { return player.broadcast(count, 1); }},
      {"allgather", [](const Player& player, std::size_t count) { return player.allgather(count); }},
      {"allgatherv", [](const Player& player, std::size_t count) { return player.allgatherv(count); }},
      {"reduce_scatter", [](const Player& player, std::size_t count) { return player.reduce_scatter(count); }},
      {"allreducev", [](const Player& player, std::size_t count) { return player.allreducev(count); }},
  };
}

void on_each_call(const std::function<void(const Trial&, const Collective&, std::size_t count)>& body) {
  for (const Trial& trial : trials()) {
    for (const Collective& collective : collectives()) {
      for (const std::size_t count : trial.counts) {
        INFO(collective.name, " of ", count, ", transport ", static_cast<int>(trial.transport), ", ", trial.size(),
             " ranks, the last on host ", trial.hosts.back());
        body(trial, collective, count);
      }
    }
  }
}

/// Each has the claims of two ranks that conflict in one word.
constexpr std::array<std::array<Claims, 2>, 3> conflicts{{
    {{{.type = 1}, {.type = 2, .shape = 3}}},
    {{{.type = 1, .shape = 2}, {.shape = 3}}},
    {{{.checkpoint_version = 4, .checkpoint_digest = 5}, {.checkpoint_version = 4, .checkpoint_digest = 6}}},
}};

}  // namespace

TEST_CASE("the trials of claims reach every algorithm") {
  std::set<Algorithm> reached;
  std::set<Algorithm> all;
  for (const Pattern pattern : {Pattern::allreduce, Pattern::broadcast, Pattern::allgather, Pattern::reduce_scatter}) {
    for (const Trial& trial : trials()) {
      const Placement placement = topology_of(trial.hosts, trial.cpus).placement(0);
      const TeamShape top = (placement.hosts.shape.size > 1 ? placement.hosts : placement.local).shape;
      if (trial.transport != Transport::sockets) continue;
      for (const std::size_t count : trial.counts) reached.insert(choose(pattern, top, 4 * count).algorithm);
    }
    for (int size = 2; size <= 40; ++size) {
      for (std::size_t bytes = 1; bytes <= 1024 * mebibyte; bytes *= 2) {
        for (const int cpus : {1, size}) all.insert(choose(pattern, {.size = size, .cpus = cpus}, bytes).algorithm);
      }
    }
  }
  CHECK((reached == all));
}

TEST_CASE("claims that different ranks know parts of agree, and end with their call") {
  on_each_call([](const Trial& trial, const Collective& collective, std::size_t count) {
    std::atomic<int> right{};
    trial.make_group()->run([&](int rank, Engine& engine) {
      for (const std::uint64_t word : {1, 2}) {
        const bool is_ahead = rank == 1;
        const Claims own{.type = rank % 2 == 0 ? word : 0,
                         .shape = rank == trial.size() - 1 ? word : 0,
                         .checkpoint_version = is_ahead ? 2U : 1U,
                         .checkpoint_digest = is_ahead ? word + 2 : word};
        if (collective.play({engine, rank, trial.size(), own}, count)) ++right;
      }
    });
    CHECK(right == 2 * trial.size());
  });
}

TEST_CASE("claims that conflict between any two ranks, while the rest know nothing, let the call succeed on no rank") {
  on_each_call([](const Trial& trial, const Collective& collective, std::size_t count) {
    for (const auto& [one, other] : trial.pairs()) {
      const std::array<Claims, 2>& conflict = conflicts[(one + other) % conflicts.size()];
      std::vector<Claims> claims(trial.size());
      claims[one] = conflict[0];
      claims[other] = conflict[1];
      std::atomic<int> failures{};
      trial.make_group()->run([&](int rank, Engine& engine) {
        try {
          collective.play({engine, rank, trial.size(), claims[rank]}, count);
        } catch (const PeerFault&) {
          ++failures;
          engine.close(Failure{.code = ErrorCode::mismatch});
        }
      });
      const std::string pair = std::to_string(one) + " and " + std::to_string(other);
      INFO("ranks ", pair);
      CHECK(failures == trial.size());
    }
  });
}

TEST_CASE("a conflict of claims is a disagreement with the peer that brought it") {
  for (const bool shared_memory : {false, true}) {
    EngineGroup group({0, 0}, 8, shared_memory);
    group.run([](int rank, Engine& engine) {
      PeerFault seen(PeerFault::Kind::broken, rank);
      try {
        engine.perform({.call = {.claims = conflicts[0][rank]}});
      } catch (const PeerFault& fault) {
        seen = fault;
      }
      CHECK(seen.kind == PeerFault::Kind::disagreed);
      CHECK(seen.peer == 1 - rank);
    });
  }
}

}  // namespace rallypoint::detail::testing
