#include <doctest/doctest.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <rallypoint/log.hpp>

#include <atomic>
#include <chrono>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/algorithms/engine_group.hpp"
#include "worker/transport/wait_policy.hpp"

namespace rallypoint::detail::testing {
namespace {

using namespace std::chrono_literals;

/// Does what a backend without a tracker does: passes on the first cause that it hears of, or makes one.
std::optional<Failure> try_to_perform(Engine& engine, const Operation& operation) {
  try {
    engine.perform(operation);
    return {};
  } catch (const PeerFault& fault) {
    const ErrorCode code = fault.kind == PeerFault::Kind::disagreed ? ErrorCode::mismatch : ErrorCode::peer_lost;
    Failure cause = fault.cause.value_or(Failure{.code = code, .message = fault.detail, .rank = fault.peer});
    engine.close(cause);
    return cause;
  }
}

void on_each_layout(const std::function<void(EngineGroup&)>& body) {
  for (const bool shared_memory : {false, true}) {
    for (const std::vector<int>& hosts : {std::vector{0, 0, 0, 0, 0}, std::vector{0, 1, 0, 1, 2}}) {
      for (const int cpus : {1, 8}) {
        INFO("shared memory ", shared_memory, ", hosts ", hosts.back() + 1, ", cpus ", cpus);
        EngineGroup group(hosts, cpus, shared_memory);
        body(group);
      }
    }
  }
}

}  // namespace

TEST_CASE("a call that one rank makes differently succeeds on no rank") {
  for (const std::size_t count : {0, 100, 100'000}) {
    on_each_layout([&](EngineGroup& group) {
      group.run([&](int rank, Engine& engine) {
        std::vector<std::uint32_t> values(count);
        const Call call{.kind = CallKind::broadcast, .count = count, .root = 1, .label = rank == 3 ? "odd" : ""};
        CHECK(try_to_perform(engine, {.call = call, .output = sum_of(values).output}).has_value());
      });
    });
  }
}

TEST_CASE("with no tracker, every survivor names the rank that died") {
  on_each_layout([](EngineGroup& group) {
    group.kill(3);
    group.run([](int /*rank*/, Engine& engine) { CHECK(try_to_perform(engine, {}).value_or(Failure{}).rank == 3); });
  });
}

TEST_CASE("a cause reaches every rank unchanged") {
  const Failure cause{.code = ErrorCode::aborted, .message = "bad \"shard\"\n", .rank = 4, .task_id = "4", .host = "b"};
  on_each_layout([&](EngineGroup& group) {
    group.run([&](int rank, Engine& engine) {
      std::vector<std::uint32_t> values(3);
      if (rank == 4) {
        engine.close(cause);
      } else {
        CHECK((try_to_perform(engine, sum_of(values)) == cause));
      }
    });
  });
}

TEST_CASE("a rank that leaves before a call is named") {
  on_each_layout([](EngineGroup& group) {
    group[2].close({});
    group.run([](int rank, Engine& engine) {
      if (rank == 2) return;
      const Failure failure = try_to_perform(engine, {}).value_or(Failure{});
      CHECK(failure.rank == 2);
      CHECK(failure.message == "it left before this call");
    });
  });
}

TEST_CASE("a peer that has finished the call and left is no fault, however slow we are") {
  EngineGroup group({0, 0}, 8, false);
  std::atomic<bool> is_waiting{};
  std::atomic<bool> has_left{};
  // Rank 1 stops in its watch until rank 0 has gone, and only then looks at its links and reads the answer.
  group.on_watch = [&](int rank) {
    if (rank != 1) return;
    is_waiting = true;
    is_waiting.notify_all();
    has_left.wait(false);
  };
  group.run([&](int rank, Engine& engine) {
    if (rank == 0) is_waiting.wait(false);
    std::vector<std::uint32_t> values{20};
    engine.perform(sum_of(values));
    CHECK(values[0] == 40);
    engine.close({});
    has_left = true;
    has_left.notify_all();
  });
}

TEST_CASE("the watch ends a wait by throwing, and sees which link is awaited") {
  for (const bool shared_memory : {false, true}) {
    EngineGroup group({0, 0}, 8, shared_memory);
    Activity activity;
    int watches = 0;
    group.on_watch = [&](int rank) {
      group[rank].add_traffic(activity);
      activity.links = group[rank].links();
      // Under load, the first slice may pass in one yield.
      if (++watches == 3) throw std::runtime_error("enough");
    };
    CHECK_THROWS_WITH(group[0].perform({}), "enough");
    REQUIRE(activity.links.size() == 1);
    CHECK(activity.links[0].awaited == !shared_memory);
    CHECK(activity.time_waiting >= wait_slice);
  }
}

TEST_CASE("a host that cannot share memory says why, and falls back to its links") {
  std::string logged;
  set_log_sink([&](LogLevel /*level*/, std::string_view text) { logged = text; });
  // Once the sockets exist, this limit leaves the leader no descriptor for the memory.
  rlimit normal{};
  REQUIRE(getrlimit(RLIMIT_NOFILE, &normal) == 0);
  EngineGroup group({0, 0, 0}, 8, true, [&] {
    const rlimit low{.rlim_cur = 3, .rlim_max = normal.rlim_max};
    REQUIRE(setrlimit(RLIMIT_NOFILE, &low) == 0);
  });
  REQUIRE(setrlimit(RLIMIT_NOFILE, &normal) == 0);
  set_log_sink({});
  CHECK(logged.starts_with("no shared memory: cannot create it: Too many open files"));
  group.run([](int /*rank*/, Engine& engine) {
    std::vector<std::uint32_t> values{5};
    engine.perform(sum_of(values));
    CHECK(values[0] == 15);
  });
}

TEST_CASE("a host falls back to its links at whichever step of sharing the descriptors run out") {
  std::atomic<int> warnings = 0;
  set_log_sink([&](LogLevel /*level*/, std::string_view /*text*/) { ++warnings; });
  rlimit normal{};
  REQUIRE(getrlimit(RLIMIT_NOFILE, &normal) == 0);
  // The memory, the listener, two requests and one accepted operation need five.
  for (int spare = 1; spare < 5; ++spare) {
    CAPTURE(spare);
    warnings = 0;
    std::vector<Descriptor> taken;
    EngineGroup group({0, 0, 0}, 8, true, [&] {
      const rlimit low{.rlim_cur = 256, .rlim_max = normal.rlim_max};
      REQUIRE(setrlimit(RLIMIT_NOFILE, &low) == 0);
      while (Descriptor next = Descriptor::open([] { return eventfd(0, 0); })) taken.push_back(std::move(next));
      taken.resize(taken.size() - spare);
    });
    REQUIRE(setrlimit(RLIMIT_NOFILE, &normal) == 0);
    CHECK(warnings > 0);
    group.run([](int /*rank*/, Engine& engine) {
      std::vector<std::uint32_t> values{5};
      engine.perform(sum_of(values));
      CHECK(values[0] == 15);
    });
  }
  set_log_sink({});
}

TEST_CASE("a rank stops spinning while that does not pay, and starts again when it does") {
  WaitPolicy policy;
  const int at_first = policy.spins();
  for (int i = 0; i < 50; ++i) policy.spin_failed();
  CHECK(policy.spins() < at_first / 10);
  for (int i = 0; i < 50; ++i) policy.spin_succeeded();
  CHECK(policy.spins() == at_first);
}

TEST_CASE("beside a busy stranger, yields lose a small share of the time, and resume when it has gone") {
  WaitPolicy policy;
  Instant now{};
  Duration lost{};
  while (now < Instant(10s)) {
    now += 50us;
    if (policy.yields(now) == 0) continue;
    now += 3ms;
    lost += 3ms;
    policy.yielded(3ms, now);
  }
  CHECK(lost < 100ms);
  CHECK(policy.yields(now + 1s) > 0);
}

TEST_CASE("long waits make a rank sleep sooner, and short ones later") {
  WaitPolicy policy;
  const int at_first = policy.yields({});
  policy.slept(20ms);
  CHECK(policy.yields({}) < at_first);
  for (int i = 0; i < 2; ++i) policy.slept(30us);
  CHECK(policy.yields({}) > at_first);
}

}  // namespace rallypoint::detail::testing
