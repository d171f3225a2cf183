#include <doctest/doctest.h>

#include "tests/sim/stories.hpp"

namespace rallypoint::detail::sim {
namespace {

TEST_CASE("a worker that fails after finish fails the job, and the verdict says that the work was committed") {
  Cluster cluster({.workers = 2, .max_restarts = 3, .min_workers = 2}, 1);
  Launcher& launcher = cluster.start_launcher();
  launcher.start({.task_id = "0"});
  SUBCASE("before it leaves") {
    Process& saver = launcher.start({.task_id = "1", .saving_time = 1h});
    cluster.advance(10s);
    REQUIRE_FALSE(cluster.verdict);
    cluster.kill(saver);
  }
  SUBCASE("after it has left") { launcher.start({.task_id = "1", .exits_with_failure = true}); }
  cluster.advance(10s);
  expect_verdict(cluster, ErrorCode::peer_lost, "had been committed");
  CHECK(launcher.verdict.value().value().task_id == "1");
  CHECK(launcher.restarts == 0);
}

TEST_CASE("a launcher that is lost before it reports an exit fails the job") {
  Cluster cluster({.workers = 1, .heartbeat_timeout = 2s}, 1);
  Launcher& launcher = cluster.start_launcher();
  launcher.start({.task_id = "0"});
  launcher.is_frozen = true;
  cluster.advance(10s);
  expect_verdict(cluster, ErrorCode::peer_lost, "its launcher was lost");
}

TEST_CASE("a process that lingers after all have left is named in the log") {
  Cluster cluster({.workers = 1, .heartbeat_timeout = 2s}, 1);
  Process& worker = cluster.start_launcher().start({.task_id = "0"});
  while (!worker.is_leaving) cluster.advance(step_time);
  worker.is_frozen = true;
  cluster.advance(3s);
  CHECK(cluster.transcript.find("waiting for the process of rank 0") != std::string::npos);
  CHECK_FALSE(cluster.verdict);
}

TEST_CASE("a goodbye that is lost comes by way of the launcher") {
  Cluster cluster({.workers = 2, .min_workers = 2}, 1);
  Launcher& launcher = cluster.start_launcher();
  launcher.start({.task_id = "0"});
  Process& last = launcher.start({.task_id = "1", .saving_time = 5s});
  cluster.advance(4s);
  cluster.isolate(last);
  cluster.advance(15s);
  CHECK(last.has_succeeded);
  expect_success(cluster);
}

TEST_CASE("the exit of a duplicate does not evict the holder of its task id, and it is not restarted") {
  Cluster cluster({.workers = 2, .max_restarts = 5, .min_workers = 2, .rejoin_timeout = 3s}, 1);
  Launcher& launcher = cluster.start_launcher();
  Launcher& stale = cluster.start_launcher();
  for (const char* task_id : {"0", "1"}) launcher.start({.task_id = task_id, .steps = endless});
  cluster.advance(1s);
  const Process& duplicate = stale.start({.task_id = "1"});
  cluster.advance(2500ms);
  CHECK_FALSE(duplicate.error);
  cluster.advance(2s);
  CHECK(duplicate.error.value().code == ErrorCode::refused);
  CHECK(stale.restarts == 0);
  CHECK(cluster.status().generation == 0);
  CHECK(cluster.status().phase == Phase::running);
}

TEST_CASE("the exits of a cancelled attempt do not fail the next") {
  Cluster cluster({.workers = 2, .max_attempts = 2, .min_workers = 2}, 1);
  Launcher& old = cluster.start_launcher();
  for (const char* task_id : {"0", "1"}) old.start({.task_id = task_id, .steps = endless});
  cluster.advance(1s);
  start_tasks(cluster, {"0"}, {.attempt = 1});
  start_tasks(cluster, {"1"}, {.attempt = 1});
  cluster.advance(5s);
  expect_success(cluster);
}

TEST_CASE("under recovery, a duplicate takes the place that falls free while it waits") {
  Cluster cluster({.workers = 2, .max_restarts = 1, .min_workers = 2}, 1);
  Process& predecessor = *start_tasks(cluster, {"0", "1"}, {.steps = endless})[1];
  const Process& heir = *start_tasks(cluster, {"1"}, {.steps = endless})[0];
  cluster.advance(20s);
  cluster.kill(predecessor);
  cluster.advance(2s);
  CHECK(heir.generation == 1);
}

TEST_CASE("an exit report that names no process stands only if the holder does not answer") {
  Cluster cluster({.workers = 2, .min_workers = 2}, 1);
  const auto workers = start_tasks(cluster, {"0", "1"}, {.steps = endless});
  cluster.report_exit("1");
  cluster.advance(5s);
  CHECK_FALSE(cluster.verdict);
  workers[1]->is_frozen = true;
  cluster.report_exit("1");
  cluster.advance(3s);
  expect_verdict(cluster, ErrorCode::peer_lost, "exited with status 1");
}

TEST_CASE("a paused reader of the log holds up print, and loses no line") {
  Cluster cluster({.workers = 1, .heartbeat_timeout = 2s}, 1);
  Session& session = *start_tasks(cluster, {"0"}, {.steps = endless})[0]->session;
  cluster.is_log_reader_paused = true;
  std::size_t lines = 0;
  for (; session.can_print() && lines < 1000; ++lines) REQUIRE(session.print(std::string(1000, 'x')));
  cluster.advance(10s);
  CHECK(lines < 100);
  CHECK_FALSE(session.can_print());
  cluster.is_log_reader_paused = false;
  cluster.advance(1s);
  CHECK(session.can_print());
  CHECK(cluster.printed.size() == lines);
  CHECK_FALSE(cluster.verdict);
}

TEST_CASE("a line that the tracker took with it is printed by the worker") {
  Cluster cluster({.workers = 1}, 1);
  Process& worker = *start_tasks(cluster, {"0"}, {.steps = endless})[0];
  cluster.is_log_reader_paused = true;
  REQUIRE(worker.session->print("loss 0.25"));
  cluster.advance(1s);
  cluster.kill_tracker();
  cluster.advance(1s);
  CHECK(worker.printed == std::vector<std::string>{"[0] loss 0.25"});
}

}  // namespace
}  // namespace rallypoint::detail::sim
