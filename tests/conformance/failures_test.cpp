#include <doctest/doctest.h>

#include <array>
#include <atomic>
#include <latch>
#include <stdexcept>
#include <thread>

#include "tests/conformance/job.hpp"

namespace rallypoint::detail::conformance {
namespace {

Body reduce_floats(std::size_t count, Op op = Op::sum, std::string_view label = {}) {
  return [=](Communicator& comm) { comm.allreduce(std::vector<float>(count), op, {.label = label}); };
}

Body broadcast_bytes(std::size_t size, int root) {
  return [=](Communicator& comm) { comm.broadcast(Bytes(size), root); };
}

void enter_barrier(Communicator& comm) { comm.barrier(); }

/// Which of two lone calls is the odd one is open until a third arrives, so the ranks start together.
Outcome run_disagreeing(int world_size, const Body& body) {
  std::latch joined(world_size);
  return run_job(world_size, [&](Communicator& comm) {
    comm.barrier();
    joined.arrive_and_wait();
    body(comm);
    FAIL_CHECK("the call succeeded on rank ", comm.rank());
  });
}

TEST_SUITE_BEGIN("several ranks");

TEST_CASE("a barrier holds everyone until the last has entered") {
  std::atomic<int> entered = 0;
  expect_success(run_job(7, [&](Communicator& comm) {
    for (int round = 1; round <= 20; ++round) {
      ++entered;
      comm.barrier();
      CHECK(entered >= 7 * round);
    }
  }));
}

TEST_CASE("a call that differs on one rank fails on all, and shows both calls") {
  struct Disagreement {
    Body usual;
    Body odd;
    std::vector<std::string> words;
  };
  const Body integers = [](Communicator& comm) { comm.allreduce(std::vector<std::int32_t>(8)); };
  const Body gather = [](Communicator& comm) { comm.allgather(std::array<float, 8>{}); };
  const Body gather_uneven = [](Communicator& comm) { comm.allgatherv(std::array<float, 8>{}); };
  const auto scatter = [](const std::vector<std::size_t>& counts) -> Body {
    return [=](Communicator& comm) {
      comm.reduce_scatter(std::array<int, 4>{}, std::vector<int>(counts[comm.rank()]), counts);
    };
  };
  const std::vector<Disagreement> disagreements{
      {reduce_floats(8), reduce_floats(9), {"8 float32", "9 float32"}},
      {reduce_floats(8), reduce_floats(0), {"8 float32", "0 float32"}},
      {reduce_floats(8), reduce_floats(2'000'000), {"8 float32", "2000000 float32"}},
      {reduce_floats(2'000'000), reduce_floats(2'000'001), {"2000000", "2000001"}},
      {reduce_floats(8), integers, {"float32", "int32"}},
      {reduce_floats(8), reduce_floats(8, Op::max), {"sum", "max"}},
      {reduce_floats(8), reduce_floats(8, Op::mean), {"sum", "mean"}},
      {reduce_floats(8, Op::sum, "loss"), reduce_floats(8, Op::sum, "gain"), {"loss", "gain"}},
      {reduce_floats(8), gather, {"allreduce", "allgather"}},
      {gather_uneven, enter_barrier, {"allgatherv", "barrier"}},
      {broadcast_bytes(8, 0), broadcast_bytes(8, 1), {"root 0", "root 1"}},
      {broadcast_bytes(8, 2), broadcast_bytes(0, 2), {"8 bytes", "0 bytes"}},
      {scatter({1, 1, 1, 1}), scatter({2, 0, 1, 1}), {"different counts"}},
  };
  for (const Disagreement& calls : disagreements) {
    const Outcome outcome =
        run_disagreeing(4, [&](Communicator& comm) { (comm.rank() == 2 ? calls.odd : calls.usual)(comm); });
    expect_failure(outcome, ErrorCode::mismatch, 2, calls.words);
  }
}

TEST_CASE("a broadcast fails on all ranks when each is its own root, or none is") {
  for (const int shift : {0, 1}) {
    const Outcome outcome =
        run_disagreeing(3, [=](Communicator& comm) { broadcast_bytes(8, (comm.rank() + shift) % 3)(comm); });
    expect_failure(outcome, ErrorCode::mismatch, std::nullopt, {"root"});
  }
}

TEST_CASE("a rank that leaves early is named to those that go on") {
  std::latch has_left(1);
  Outcome outcome = run_job(3, [&](Communicator& comm) {
    comm.barrier();
    if (comm.rank() == 1) {
      CHECK_NOTHROW(comm.leave());
      return has_left.count_down();
    }
    has_left.wait();
    comm.barrier();
  });
  outcome.ranks.erase(outcome.ranks.begin() + 1);
  expect_failure(outcome, ErrorCode::mismatch, 1, {"rank 1 left after call 1"});
}

TEST_CASE("a rank that never enters a call is named at the timeout, and the error sticks") {
  std::latch gave_up(2);
  const Outcome outcome = run_job(3, [&](Communicator& comm) {
    if (comm.rank() == 2) {
      gave_up.wait();
    } else {
      CHECK_THROWS_AS(comm.barrier({.timeout = Seconds(0.4)}), Error);
      gave_up.count_down();
    }
    comm.barrier();
  });
  expect_failure(outcome, ErrorCode::timeout, 2, {"has not entered call 1"});
}

TEST_CASE("abort from another thread reaches every rank with its text") {
  std::latch joined(3);
  const Outcome outcome = run_job(3, [&](Communicator& comm) {
    joined.arrive_and_wait();
    if (comm.rank() == 1) std::thread([&] { comm.abort("the disk is full: 100% ünïcode"); }).join();
    comm.barrier();
  });
  expect_failure(outcome, ErrorCode::aborted, 1, {"the disk is full: 100% ünïcode"});
}

TEST_CASE("an interrupted rank is cancelled, and the others hear that it aborted") {
  std::atomic<bool> interrupt = false;
  std::latch joined(2);
  std::latch was_interrupted(1);
  const auto body = [&](Communicator& comm) {
    joined.arrive_and_wait();
    if (comm.rank() == 1) {
      was_interrupted.wait();
      return comm.barrier();
    }
    interrupt = true;
    try {
      comm.barrier();
    } catch (const Error&) {
      was_interrupted.count_down();
      throw;
    }
  };
  Outcome outcome = run_job(2, body, [&](int rank, WorkerSettings& settings) {
    if (rank == 0) settings.interrupted = [&] { return interrupt.load(); };
  });
  REQUIRE(outcome.ranks[0]);
  CHECK(outcome.ranks[0]->code() == ErrorCode::cancelled);
  outcome.ranks.erase(outcome.ranks.begin());
  expect_failure(outcome, ErrorCode::aborted, 0);
}

TEST_CASE("a failure after finish fails the job") {
  const Outcome outcome = run_job(3, [](Communicator& comm) {
    comm.finish();
    comm.barrier();
    if (comm.rank() == 1) comm.abort("the model is NaN");
    comm.barrier();
  });
  expect_failure(outcome, ErrorCode::aborted, 1, {"the model is NaN"});
}

TEST_CASE("an exception from a merge function reaches its caller, and ends the job") {
  std::atomic<int> thrown = 0;
  const Outcome outcome = run_job(3, [&](Communicator& comm) {
    Bytes value(3);
    try {
      comm.allreducev(value, [](Bytes&, const Bytes&) { throw std::length_error("the sketch is full"); });
    } catch (const std::length_error&) {
      ++thrown;
    }
    comm.barrier();
  });
  CHECK(thrown > 0);
  expect_failure(outcome, ErrorCode::aborted, std::nullopt, {"the sketch is full"});
}

TEST_SUITE_END();

}  // namespace
}  // namespace rallypoint::detail::conformance
