#include <doctest/doctest.h>

#include "tests/sim/stories.hpp"

namespace rallypoint::detail::sim {
namespace {

TEST_CASE("ranks follow task ids in natural order") {
  Cluster cluster({.workers = 3, .min_workers = 3}, 1);
  const auto workers = start_tasks(cluster, {"w10", "w2", "w9"});
  CHECK(workers[0]->rank == 2);
  CHECK(workers[1]->rank == 0);
  CHECK(workers[2]->rank == 1);
}

TEST_CASE("every survivor learns which worker froze, and not before its time") {
  Cluster cluster({.workers = 3, .heartbeat_timeout = 30s, .min_workers = 3}, 1);
  cluster.call_timeout = forever;
  const auto workers = start_tasks(cluster, {"0", "1", "2"}, {.steps = endless});
  workers[1]->is_frozen = true;
  cluster.advance(28s);
  CHECK_FALSE(cluster.verdict);
  CHECK(cluster.status().workers[1].silent);
  cluster.advance(3s);
  for (const Process* survivor : {workers[0], workers[2]}) CHECK(survivor->error.value().rank == 1);
}

TEST_CASE("the status names the rank that everyone waits for") {
  Cluster cluster({.workers = 3, .min_workers = 3}, 1);
  start_tasks(cluster, {"2"}, {.hangs_at = 0});
  start_tasks(cluster, {"0", "1"});
  cluster.advance(1s);
  CHECK(cluster.status().awaited == std::vector{2});
}

TEST_CASE("a third rank that is a little late still decides which of two is the odd one") {
  Cluster cluster({.workers = 3, .min_workers = 3}, 1);
  const Process& odd = cluster.start({.task_id = "0", .makes_odd_call_at = 0});
  cluster.start({.task_id = "1"});
  Process& late = cluster.start({.task_id = "2", .hangs_at = 0});
  while (!odd.activity.in_call) cluster.advance(step_time);
  cluster.advance(500ms);
  late.program.hangs_at = -1;
  cluster.advance(1s);
  CHECK(cluster.verdict.value().value().rank == 0);
}

TEST_CASE("a second worker with a task id is refused if the first answers, and takes over if it does not") {
  Cluster cluster({.workers = 2, .heartbeat_timeout = 3s, .min_workers = 2}, 1);
  Process& first = *start_tasks(cluster, {"0"})[0];
  CHECK(start_tasks(cluster, {"0"})[0]->error.value().code == ErrorCode::refused);
  first.is_frozen = true;
  const Process& heir = *start_tasks(cluster, {"0"})[0];
  cluster.advance(3s);
  start_tasks(cluster, {"1"});
  cluster.advance(5s);
  CHECK(heir.has_succeeded);
}

TEST_CASE("a higher attempt cancels the old group, and a lower one is refused") {
  Cluster cluster({.workers = 2, .max_attempts = 2, .min_workers = 2}, 1);
  const auto old = start_tasks(cluster, {"0", "1"}, {.steps = endless});
  start_tasks(cluster, {"0"}, {.attempt = 1});
  CHECK(old[1]->error.value().code == ErrorCode::cancelled);
  CHECK(start_tasks(cluster, {"1"})[0]->error.value().code == ErrorCode::refused);
  start_tasks(cluster, {"1"}, {.attempt = 1});
  cluster.advance(5s);
  CHECK_FALSE(cluster.verdict.value());
}

TEST_CASE("a job that ends while its tracker is paused has still succeeded") {
  Cluster cluster({.workers = 2, .heartbeat_timeout = 2s, .min_workers = 2}, 1);
  const auto workers = start_tasks(cluster, {"0", "1"}, {.steps = 60});
  cluster.is_tracker_frozen = true;
  cluster.advance(30s);
  CHECK(workers[0]->has_succeeded);
  cluster.is_tracker_frozen = false;
  cluster.advance(1s);
  CHECK_FALSE(cluster.verdict.value());
}

TEST_CASE("a new job on the same address is not captured by the old job's workers") {
  Cluster cluster({.workers = 2, .min_workers = 2}, 1);
  const auto workers = start_tasks(cluster, {"0", "1"}, {.steps = 30});
  cluster.kill_tracker();
  cluster.start_tracker(false);
  cluster.advance(20s);
  CHECK(cluster.status().workers.empty());
  CHECK(workers[0]->has_succeeded);
}

}  // namespace
}  // namespace rallypoint::detail::sim
