#include "common/device/device_mismatch.hpp"

#include <doctest/doctest.h>

#include <random>
#include <string>
#include <vector>

#include "common/base/hash.hpp"
#include "worker/group/call_log.hpp"

namespace rallypoint::detail {
namespace {

/// One rank's real log, driven by hand.
class LoggedRank {
 public:
  LoggedRank& on_host(CallKind kind = CallKind::barrier) {
    Call call{.kind = kind, .device_history = history_};
    log_.enter(call);
    return *this;
  }

  LoggedRank& on_device(std::uint64_t count, int times = 1) {
    const Call call{.kind = CallKind::allreduce, .count = count, .type = DataType::float32};
    while (times-- > 0) log_.enter_on_device(call, history_ = mix(history_, signature(call)));
    return *this;
  }

  LoggedRank& completes(int calls) {
    log_.complete_on_device(calls);
    return *this;
  }

  [[nodiscard]] RankSnapshot as(int rank, bool has_left = false) const { return {{rank}, log_.activity(), has_left}; }

 private:
  CallLog log_;
  std::uint64_t history_ = 0;
};

Failure device_verdict(const std::vector<RankSnapshot>& ranks) {
  return find_device_mismatch(ranks).value_or(Failure{.message = "none"});
}

TEST_CASE("the rarer device call is blamed, and both are shown") {
  const Failure failure = device_verdict(
      {LoggedRank().on_device(7).as(0), LoggedRank().on_device(8).as(1), LoggedRank().on_device(8).as(2)});
  CHECK(failure.code == ErrorCode::mismatch);
  CHECK(failure.rank == 0);
  CHECK(failure.other_rank == 1);
  CHECK(failure.message.starts_with(
      "rank 0 made device call 1 as allreduce(7 float32, sum), but rank 1 and 1 more as allreduce(8 float32, sum);"));
}

TEST_CASE("a rank that has run thousands of calls ahead still shows the one that differed") {
  const RankSnapshot stuck = LoggedRank().on_device(1, 100).completes(100).on_device(2).as(0);
  for (const int completed_alone : {0, 8}) {
    const RankSnapshot ahead = LoggedRank().on_device(1, 4000).completes(100 + completed_alone).as(1);
    CHECK(ahead.activity.device.calls.size() < 20);
    CHECK(device_verdict({stuck, ahead}).message.starts_with("rank 1 made device call 101 as allreduce(1 float32"));
  }
}

TEST_CASE("a host call in the place of a device call is a mismatch, blamed on the rarer side") {
  const auto maker = [](int rank) { return LoggedRank().on_host().on_device(5).as(rank); };
  const auto skipper = [](int rank) { return LoggedRank().on_host().on_host().as(rank); };
  CHECK(
      device_verdict({maker(0), skipper(1), maker(2)})
          .message.starts_with("rank 1 went on to barrier on the host, but rank 2 made device call 1 as allreduce(5"));
  CHECK(device_verdict({skipper(0), maker(1), skipper(2)})
            .message.starts_with("rank 1 made device call 1 as allreduce(5 float32, sum), but rank 0 went on to"));
}

TEST_CASE("a rank that left before a device call is named") {
  CHECK(device_verdict({LoggedRank().on_device(5).as(0), LoggedRank().as(1, true)})
            .message.starts_with("rank 1 left, but rank 0 made device call 1"));
}

TEST_CASE("ranks that run one program never mismatch, however old their reports") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    LoggedRank rank;
    std::vector<RankSnapshot> moments{rank.as(0)};
    for (int step = 1, incomplete = 0; step < 60; ++step) {
      const auto choice = random() % 4;
      if (choice == 0) {
        rank.on_host();
      } else if (choice == 1) {
        rank.completes(incomplete / 2);
        incomplete -= incomplete / 2;
      } else {
        rank.on_device(random() % 3);
        ++incomplete;
      }
      moments.push_back(rank.as(step));
    }
    moments.push_back(rank.as(60, true));
    CHECK(device_verdict(moments).message == "none");
  }
}

}  // namespace
}  // namespace rallypoint::detail
