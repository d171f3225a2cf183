#include <doctest/doctest.h>

#include "tests/sim/stories.hpp"

namespace rallypoint::detail::sim {
namespace {

TEST_CASE("a restarted tracker forms no group beside one that it has not heard of") {
  TrackerConfig config{.workers = 4, .join_timeout = 20s, .heartbeat_timeout = 2s, .min_workers = 1};
  SUBCASE("without a state file") {}
  SUBCASE("with one") { config.state_file = "state"; }
  Cluster cluster(config, 1);
  cluster.call_timeout = forever;
  const auto workers = start_tasks(cluster, {"0", "1", "2", "3"}, {.steps = endless});
  for (const int task : {1, 2, 3}) workers[task]->zone = 1;
  for (const int task : {1, 2, 3}) workers[task]->is_frozen = true;
  cluster.advance(4s);
  REQUIRE(workers[0]->generation == 1);

  // Three of the first generation's four come to the new tracker, while the second generation computes.
  cluster.kill_tracker();
  cluster.tracker_zone = 1;
  cluster.start_tracker(true);
  for (const int task : {1, 2, 3}) {
    cluster.reset_line(*workers[task]);
    workers[task]->is_frozen = false;
  }
  const int step = workers[0]->step;
  cluster.advance(25s);
  CHECK(workers[0]->step > step);
  for (const int task : {1, 2, 3}) {
    CHECK(workers[task]->generation == 0);
    CHECK(workers[task]->error);
  }
  CHECK(cluster.verdict.value());
}

TEST_CASE("a restarted tracker that lacks proof waits and says why, and goes on once it has heard all") {
  Cluster cluster({.workers = 3, .heartbeat_timeout = 2s, .min_workers = 1}, 1);
  const auto workers = start_tasks(cluster, {"0", "1", "2"}, {.steps = 30});
  cluster.kill_tracker();
  workers[2]->is_frozen = true;
  cluster.start_tracker(true);
  cluster.advance(10s);
  CHECK(cluster.status().phase == Phase::resuming);
  CHECK(cluster.transcript.find("(ranks 2) may be computing in a newer one") != std::string::npos);
  workers[2]->is_frozen = false;
  cluster.advance(20s);
  expect_success(cluster);
}

TEST_CASE("with a state file, one survivor is enough for a restarted tracker") {
  Cluster cluster({.workers = 4, .heartbeat_timeout = 2s, .min_workers = 1, .state_file = "state"}, 1);
  const auto workers = start_tasks(cluster, {"0", "1", "2", "3"}, {.steps = 30});
  cluster.advance(1s);
  cluster.kill_tracker();
  for (const int task : {0, 1, 2}) cluster.kill(*workers[task]);
  cluster.start_tracker(true);
  cluster.advance(20s);
  expect_success(cluster);
  CHECK(workers[3]->has_succeeded);
}

TEST_CASE("a state file tells a restarted tracker who has left") {
  Cluster cluster({.workers = 2, .heartbeat_timeout = 2s, .min_workers = 2, .state_file = "state"}, 1);
  Launcher& launcher = cluster.start_launcher();
  const Process& early = launcher.start({.task_id = "0"});
  launcher.start({.task_id = "1", .saving_time = 20s});
  SUBCASE("before the old one died") {
    cluster.advance(5s);
    cluster.kill_tracker();
  }
  SUBCASE("while there was none, by its launcher's word") {
    while (early.step == 0) cluster.advance(step_time);
    cluster.kill_tracker();
    cluster.advance(8s);
  }
  REQUIRE(early.has_succeeded);
  cluster.start_tracker(true);
  cluster.advance(25s);
  expect_success(cluster);
}

TEST_CASE("a worker that fails after it has left fails the job, whenever the tracker was restarted") {
  TrackerConfig config{.workers = 2, .heartbeat_timeout = 2s, .min_workers = 2, .state_file = "state"};
  bool has_file = true;
  SUBCASE("with a state file") {}
  SUBCASE("without one") { has_file = false; }
  if (!has_file) config.state_file.clear();
  Cluster cluster(config, 1);
  Launcher& launcher = cluster.start_launcher();
  launcher.start({.task_id = "0", .exits_with_failure = true, .saving_time = has_file ? 0s : 3s});
  Process& other = launcher.start({.task_id = "1", .saving_time = has_file ? 0s : 3s});
  while (other.step < other.program.steps) cluster.advance(step_time);
  if (has_file) {
    launcher.is_frozen = true;
    cluster.advance(1s);
  } else {
    other.is_frozen = true;
    cluster.advance(2s - 500ms);
  }
  cluster.kill_tracker();
  cluster.start_tracker(true);
  cluster.advance(has_file ? 500ms : 1900ms);
  REQUIRE_FALSE(cluster.verdict);
  launcher.is_frozen = other.is_frozen = false;
  cluster.advance(5s);
  expect_verdict(cluster, ErrorCode::peer_lost, "after it had left");
}

TEST_CASE("a job that has failed has still failed for a tracker that resumes it") {
  Cluster cluster({.workers = 1, .state_file = "state"}, 1);
  cluster.start_launcher().start({.task_id = "0", .exits_with_failure = true});
  cluster.advance(5s);
  cluster.kill_tracker();
  cluster.start_tracker(true);
  cluster.advance(1s);
  expect_verdict(cluster, ErrorCode::peer_lost, "after it had left");
}

TEST_CASE("no group is formed while a whole earlier one may only be cut off") {
  Cluster cluster({.workers = 2, .heartbeat_timeout = 2s, .max_restarts = 2, .min_workers = 2, .rejoin_timeout = 5s},
                  1);
  for (Process* worker : start_tasks(cluster, {"0", "1"}, {.steps = endless})) worker->zone = 1;
  const auto heirs = start_tasks(cluster, {"0", "1"}, {.steps = endless});
  cluster.advance(10s);
  expect_verdict(cluster, ErrorCode::peer_lost, "may still be computing");
  CHECK(heirs[0]->generation == -1);
}

TEST_CASE("a restarted tracker that sees only fresh workers tells them that the state is lost, before it exits") {
  Cluster cluster({.workers = 2, .heartbeat_timeout = 2s, .max_restarts = 2, .min_workers = 2, .rejoin_timeout = 3s},
                  1);
  std::vector<Process*> workers;
  SUBCASE("one of which the old tracker had welcomed") { workers = start_tasks(cluster, {"0"}); }
  SUBCASE("that it has never met") {}
  cluster.kill_tracker();
  cluster.start_tracker(true);
  workers.push_back(start_tasks(cluster, {"1"})[0]);
  for (int tick = 0; tick < 100 && !cluster.verdict; ++tick) cluster.advance(100ms);
  cluster.kill_tracker();
  cluster.advance(1s);
  for (const Process* worker : workers) CHECK(worker->error.value().code == ErrorCode::state_lost);
}

TEST_CASE("an evicted worker that reaches a restarted tracker first does not displace its replacement") {
  Cluster cluster({.workers = 3, .heartbeat_timeout = 6s, .max_restarts = 1, .min_workers = 3}, 1);
  cluster.call_timeout = forever;
  Process& evicted = *start_tasks(cluster, {"0", "1", "2"}, {.steps = endless})[0];
  cluster.isolate(evicted);
  cluster.advance(7s);
  Process& heir = *start_tasks(cluster, {"0"}, {.steps = endless})[0];
  cluster.advance(1s);
  REQUIRE(heir.generation == 1);

  cluster.kill_tracker();
  heir.is_frozen = true;
  evicted.zone = 0;
  cluster.start_tracker(true);
  cluster.advance(1500ms);
  heir.is_frozen = false;
  cluster.advance(2s);
  CHECK(evicted.error.value().code == ErrorCode::refused);
  CHECK_FALSE(heir.error);
  CHECK(cluster.status().phase == Phase::running);
  CHECK(cluster.status().generation == 1);
}

}  // namespace
}  // namespace rallypoint::detail::sim
