#include <atomic>
#include <future>
#include <stdexcept>

#include "tests/conformance/stories.hpp"

namespace rallypoint::detail::conformance {
namespace {

TEST_CASE("requests run in the order of their start, and a blocking call queues behind them") {
  succeeds(3, [](Communicator& comm) {
    // Each call reads what the one before it wrote.
    std::int64_t value = 1;
    std::int64_t expected = comm.world_size();
    std::vector<Request> requests;
    for (int call = 0; call < 20; ++call, expected *= comm.world_size()) {
      requests.push_back(comm.async().allreduce(&value, 1));
    }
    comm.allreduce(&value, 1);
    CHECK(value == expected);
    for (const Request& request : requests) CHECK(request.done());
  });
}

TEST_CASE("a request ends without its caller, and gives what the blocking call would") {
  succeeds(3, [](Communicator& comm) {
    const Bytes mine(comm.rank(), std::byte{7});
    Bytes all;
    const Request request = comm.async().allgatherv(mine.data(), mine.size(), [&](std::size_t total) -> void* {
      all.resize(total);
      return all.data();
    });
    poll_until_done(request);
    CHECK(request.wait(Seconds(0)));
    CHECK((request.sizes() == (comm.world_size() == 1 ? Sizes{0} : Sizes{0, 1, 2})));
    CHECK(same_bytes(all, Bytes(comm.world_size() == 1 ? 0 : 3, std::byte{7})));
  });
}

TEST_CASE("dropping or replacing a request waits for it, and so does leave") {
  succeeds(3, [](Communicator& comm) {
    std::vector<Ints> values(3, Ints(100'000, 1));
    static_cast<void>(comm.async().allreduce(values[0]));
    CHECK(values[0].back() == comm.world_size());
    Request request = comm.async().allreduce(values[1]);
    request = comm.async().allreduce(values[2]);
    CHECK(values[1].back() == comm.world_size());
    comm.leave();
    CHECK(request.done());
    CHECK(values[2].back() == comm.world_size());
  });
}

TEST_CASE("callbacks run on other threads, where they may start calls and wait for them") {
  succeeds(3, [](Communicator& comm) {
    const std::thread::id caller = std::this_thread::get_id();
    std::promise<int> total;
    const Request first = comm.async().barrier();
    first.wait();
    first.on_done([&](const std::exception_ptr& error) {
      CHECK(!error);
      CHECK((std::this_thread::get_id() != caller));
      int value = sum_over(comm, 1);
      std::promise<void> inner;
      const Request second = comm.async().allreduce(&value, 1);
      second.on_done([&inner] { inner.set_value(); });
      inner.get_future().wait();
      total.set_value(value);
    });
    CHECK(total.get_future().get() == comm.world_size() * comm.world_size());
    comm.leave();
  });
}

TEST_CASE("every callback runs once, before leave returns") {
  succeeds(2, [](Communicator& comm) {
    std::atomic<int> runs = 0;
    std::vector<Request> requests;
    for (int call = 0; call < 50; ++call) {
      requests.push_back(comm.async().barrier());
      for (int callback = 0; callback < 2; ++callback) requests.back().on_done([&] { ++runs; });
    }
    comm.leave();
    CHECK(runs == 100);
  });
}

TEST_CASE("any threads may start calls on one group, and wait for one request") {
  succeeds(2, [](Communicator& comm) {
    const Request shared = comm.async().barrier();
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        shared.wait();
        // The calls are all alike, since they have no defined order.
        for (int call = 0; call < 25; ++call) CHECK(sum_over(comm, 1) == comm.world_size());
      });
    }
  });
}

TEST_CASE("a call from its own group's callback is refused") {
  succeeds(2, [](Communicator& comm) {
    Bytes all;
    const Allocator allocate = [&](std::size_t total) -> void* {
      CHECK_ERROR(comm.barrier(), "invalid_argument");
      all.resize(total);
      return all.data();
    };
    comm.allgatherv(static_cast<const void*>("x"), 1, allocate);
    comm.async().allgatherv("x", 1, allocate).wait();
    CHECK(std::ssize(all) == comm.world_size());
  });
}

TEST_SUITE_BEGIN("several ranks");

TEST_CASE("a request is open until all have entered, and meanwhile checkpoint and finish are refused") {
  std::latch was_refused(1);
  const Body early = [&](Communicator& comm) {
    const Request request = comm.async().barrier();
    CHECK_FALSE(request.done());
    CHECK_FALSE(request.wait(Seconds(0)));
    CHECK_FALSE(request.wait(Seconds(0.02)));
    CHECK_ERROR(comm.checkpoint("x", 1), "invalid_argument", "request");
    CHECK_ERROR(comm.finish(), "invalid_argument", "request");
    was_refused.count_down();
    request.wait();
    comm.checkpoint("x", 1);
    comm.finish();
  };
  const Body late = [&](Communicator& comm) {
    was_refused.wait();
    comm.barrier();
    comm.checkpoint("x", 1);
    comm.finish();
  };
  expect_success(run_ranks({early, late}));
}

TEST_CASE("a request's timeout runs from the head of the queue") {
  std::latch has_waited(1);
  const Body early = [&](Communicator& comm) {
    const Request head = comm.async().barrier();
    const Request queued = comm.async().barrier({.timeout = Seconds(1)});
    CHECK_FALSE(queued.wait(Seconds(1.3)));
    has_waited.count_down();
    queued.wait();
  };
  const Body late = [&](Communicator& comm) {
    has_waited.wait();
    comm.barrier();
    comm.barrier();
  };
  expect_success(run_ranks({early, late}));
}

TEST_CASE("a request that nobody waits for times out too, and ends those behind it") {
  std::latch gave_up(1);
  const Body early = [&](Communicator& comm) {
    const Request head = comm.async().barrier({.timeout = Seconds(0.4)});
    const Request queued = comm.async().barrier();
    std::promise<std::exception_ptr> told;
    queued.on_done([&](const std::exception_ptr& error) { told.set_value(error); });
    CHECK_ERROR(std::rethrow_exception(told.get_future().get()), "timeout");
    gave_up.count_down();
    for (int time = 0; time < 2; ++time) CHECK_ERROR(head.wait(), "timeout");
    comm.leave();
  };
  const Body absent = [&](Communicator& comm) {
    gave_up.wait();
    comm.barrier();
  };
  expect_failure(run_ranks({early, absent}), ErrorCode::timeout, 1, {"has not entered call 1"});
}

TEST_CASE("an error that nobody waited for comes from the next call, or from leave") {
  const auto careless = [](std::size_t count, bool calls_again) -> Body {
    return [=](Communicator& comm) {
      Ints values(count);
      CHECK_NOTHROW(comm.async().allreduce(values));
      if (!calls_again) return;
      comm.barrier();
      FAIL_CHECK("the next call succeeded");
    };
  };
  expect_failure(run_ranks({careless(8, true), careless(8, false), careless(9, false)}), ErrorCode::mismatch, 2,
                 {"8 int32", "9 int32"});
}

TEST_CASE("an exception that unwinds past an open request aborts the job, and past an ended one does not") {
  std::latch has_thrown(1);
  const Body thrower = [&](Communicator& comm) {
    const auto throw_past_request = [&](bool waits) {
      const Request request = comm.async().barrier();
      if (waits) request.wait();
      throw std::range_error("unexpected");
    };
    CHECK_THROWS_AS(throw_past_request(true), std::range_error);
    CHECK_NOTHROW(comm.barrier());
    CHECK_THROWS_AS(throw_past_request(false), std::range_error);
    has_thrown.count_down();
  };
  const Body other = [&](Communicator& comm) {
    comm.barrier();
    comm.barrier();
    has_thrown.wait();
    comm.barrier();
  };
  expect_failure(run_ranks({thrower, other}), ErrorCode::aborted, 0, {"exception"});
}

TEST_CASE("an exception from a request's callback or allocator aborts the job with its text") {
  const Body in_callback = [](Communicator& comm) {
    comm.async().allgatherv(nullptr, 0, [](std::size_t) -> void* { return nullptr; }).on_done([] {
      throw std::length_error("the queue is full");
    });
  };
  const Body in_allocator = [](Communicator& comm) {
    comm.async().allgatherv("x", 1, [](std::size_t) -> void* { throw std::length_error("the queue is full"); });
  };
  const Body other = [](Communicator& comm) {
    comm.allgatherv(Bytes(0));
    comm.barrier();
  };
  for (const Body& thrower : {in_callback, in_allocator}) {
    expect_failure(run_ranks({thrower, other}), ErrorCode::aborted, 0, {"the queue is full"});
  }
}

TEST_CASE("an interrupted wait ends its request, and only the waiting thread is asked") {
  std::atomic<std::thread::id> waiting_thread;
  std::atomic<int> times_asked = 0;
  std::latch was_cancelled(1);
  const Body interrupted = [&](Communicator& comm) {
    waiting_thread = std::this_thread::get_id();
    const Request head = comm.async().barrier();
    const Request queued = comm.async().barrier();
    CHECK_ERROR(queued.wait(), "cancelled");
    CHECK(queued.done());
    was_cancelled.count_down();
  };
  const Body absent = [&](Communicator& comm) {
    was_cancelled.wait();
    comm.barrier();
  };
  const auto is_interrupted = [&] {
    if (waiting_thread.load() == std::thread::id()) return false;
    CHECK((waiting_thread.load() == std::this_thread::get_id()));
    return ++times_asked > 3;
  };
  Outcome outcome = run_ranks({interrupted, absent}, [&](int rank, WorkerSettings& settings) {
    if (rank == 0) settings.interrupted = is_interrupted;
  });
  outcome.ranks.erase(outcome.ranks.begin());
  expect_failure(outcome, ErrorCode::aborted, 0);
}

TEST_SUITE_END();

}  // namespace
}  // namespace rallypoint::detail::conformance
