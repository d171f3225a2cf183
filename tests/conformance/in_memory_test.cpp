#include <doctest/doctest.h>
#include <rallypoint/worker.hpp>

#include <array>
#include <atomic>
#include <thread>

namespace rallypoint::detail {
namespace {

WorkerSettings thread_settings(const std::string& group, int rank, int world_size) {
  WorkerSettings settings;
  settings.backend = "in-memory";
  settings.in_memory_group = group;
  settings.in_memory_rank = rank;
  settings.in_memory_world_size = world_size;
  settings.timeout = settings.join_timeout = Seconds(60);
  return settings;
}

int sum_in_group(const WorkerSettings& settings, int value) {
  Communicator::join(settings).allreduce(&value, 1);
  return value;
}

void expect_no_admission(const WorkerSettings& settings, ErrorCode code, const std::string& words) {
  try {
    Communicator::join(settings);
    FAIL_CHECK("joined");
  } catch (const Error& error) {
    CHECK(error.code() == code);
    CHECK_MESSAGE(std::string(error.what()).find(words) != std::string::npos, std::string(error.what()));
  }
}

/// Joins on a thread of its own, and has its seat when the constructor returns.
struct EarlyRank {
  EarlyRank(WorkerSettings settings, const std::function<void(const WorkerSettings&)>& body) {
    settings.interrupted = [this] {
      if (!is_seated.test_and_set()) is_seated.notify_one();
      return false;
    };
    thread = std::jthread(body, settings);
    is_seated.wait(false);
  }

  std::atomic_flag is_seated;
  std::jthread thread;
};

TEST_CASE("groups run side by side, and each name serves one job after another") {
  std::vector<std::jthread> threads;
  for (const int size : {2, 3}) {
    for (int rank = 0; rank < size; ++rank) {
      threads.emplace_back([=] {
        for (int job = 1; job <= 25; ++job) {
          CHECK(sum_in_group(thread_settings("of " + std::to_string(size), rank, size), job) == job * size);
        }
      });
    }
  }
}

TEST_CASE("a rank that is taken, or a different size, is refused and harms nobody") {
  const EarlyRank first(thread_settings("strict", 0, 2),
                        [](const auto& settings) { CHECK(sum_in_group(settings, 1) == 3); });
  expect_no_admission(thread_settings("strict", 0, 2), ErrorCode::refused,
                      "rank 0 of the in-memory group \"strict\" is taken");
  expect_no_admission(thread_settings("strict", 1, 3), ErrorCode::refused, "in_memory_world_size is 3");
  Communicator second = Communicator::join(thread_settings("strict", 1, 2));
  expect_no_admission(thread_settings("strict", 1, 2), ErrorCode::refused, "is taken");
  std::array value{2};
  second.allreduce(value);
  CHECK(value[0] == 3);
}

TEST_CASE("when one rank gives up joining, all hear who is missing, and the name is free again") {
  {
    const auto times_out = [](const WorkerSettings& settings) {
      expect_no_admission(settings, ErrorCode::timeout, "2 of 4 workers joined: rank 0, rank 2; missing: ranks 1, 3;");
    };
    const EarlyRank patient(thread_settings("short", 0, 4), times_out);
    WorkerSettings hasty = thread_settings("short", 2, 4);
    hasty.join_timeout = Seconds(0.1);
    times_out(hasty);
  }
  CHECK(sum_in_group(thread_settings("short", 0, 1), 7) == 7);
}

TEST_CASE("a rank that is interrupted while joining releases the others") {
  const EarlyRank patient(thread_settings("interrupted", 0, 3),
                          [](const auto& settings) { expect_no_admission(settings, ErrorCode::aborted, "rank 1"); });
  WorkerSettings settings = thread_settings("interrupted", 1, 3);
  settings.interrupted = [] { return true; };
  expect_no_admission(settings, ErrorCode::cancelled, "interrupted");
}

}  // namespace
}  // namespace rallypoint::detail
