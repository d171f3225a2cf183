#include <doctest/doctest.h>

#include <algorithm>

#include "tests/sim/stories.hpp"

namespace rallypoint::detail::sim {
namespace {

std::vector<Process*> start_many(Cluster& cluster, int count, const Program& program) {
  std::vector<std::string> task_ids(static_cast<std::size_t>(count));
  std::ranges::generate(task_ids, [task = 0]() mutable { return std::to_string(task++); });
  return start_tasks(cluster, task_ids, program);
}

/// The one cause that all but the culprit report.
Failure common_cause(const std::vector<Process*>& workers, const Process& culprit) {
  std::optional<Failure> cause;
  for (const Process* worker : workers) {
    if (worker == &culprit) continue;
    REQUIRE(worker->error);
    if (!cause) cause = worker->error;
    REQUIRE(worker->error->code == cause->code);
    REQUIRE_MESSAGE(worker->error->rank == culprit.rank, worker->error->message);
  }
  return cause.value();
}

TEST_CASE("a worker whose connection to the tracker is reset comes back, and nothing fails") {
  Cluster cluster({.workers = 3, .heartbeat_timeout = 5s, .min_workers = 3}, 1);
  const auto workers = start_many(cluster, 3, {.steps = 60});
  cluster.refuses_connections = true;
  cluster.reset_line(*workers[1]);
  cluster.advance(3s);
  cluster.refuses_connections = false;
  cluster.advance(30s);
  expect_success(cluster);
}

TEST_CASE("under recovery, a worker whose every connection is reset keeps its place") {
  Cluster cluster({.workers = 2, .max_restarts = 1, .min_workers = 2}, 1);
  const auto workers = start_many(cluster, 2, {.steps = 30});
  cluster.refuses_connections = true;
  cluster.reset_line(*workers[1]);
  cluster.break_a_link(*workers[1], false);
  cluster.advance(500ms);
  REQUIRE(cluster.status().workers[1].state == WorkerState::lost);
  cluster.refuses_connections = false;
  cluster.advance(20s);
  expect_success(cluster);
  CHECK(workers[1]->has_succeeded);
}

TEST_CASE("under recovery, a group that comes back from a long outage goes on from its checkpoint") {
  Cluster cluster({.workers = 3, .heartbeat_timeout = 3s, .max_restarts = 3, .min_workers = 3}, 1);
  Launcher& launcher = cluster.start_launcher();
  std::vector<Process*> workers;
  for (const char* task_id : {"0", "1", "2"}) workers.push_back(&launcher.start({.task_id = task_id, .steps = 40}));
  cluster.advance(2s);
  for (Process* worker : workers) cluster.isolate(*worker);
  cluster.advance(10s);
  for (Process* worker : workers) worker->zone = 0;
  cluster.advance(20s);
  expect_success(cluster);
  CHECK(launcher.restarts == 0);
}

TEST_CASE("a node that is lost with its launcher holds up no recovery") {
  Cluster cluster({.workers = 3, .max_restarts = 2, .min_workers = 3}, 1);
  start_tasks(cluster, {"0"}, {.steps = endless});
  Launcher& launcher = cluster.start_launcher();
  Process& first = launcher.start({.task_id = "1", .steps = endless});
  Process& second = launcher.start({.task_id = "2", .steps = endless});
  cluster.advance(2s);
  launcher.die();
  cluster.kill(first);
  cluster.advance(300ms);
  cluster.kill(second);
  const auto heirs = start_tasks(cluster, {"1", "2"}, {.steps = endless});
  cluster.advance(1s);
  CHECK(heirs[1]->generation == 1);
}

TEST_CASE("a launcher vouches for a worker that has no peer to do so") {
  Cluster cluster({.workers = 1, .heartbeat_timeout = 5s}, 1);
  Process& worker = cluster.start_launcher().start({.task_id = "0", .steps = 60});
  cluster.advance(1s);
  cluster.refuses_connections = true;
  cluster.reset_line(worker);
  cluster.advance(3s);
  cluster.refuses_connections = false;
  cluster.advance(30s);
  expect_success(cluster);
}

TEST_CASE("a death is named promptly, though no rank is in a call") {
  for (const int size : {1, 2, 5}) {
    Cluster cluster({.workers = size, .min_workers = size}, 1);
    cluster.kill(*start_many(cluster, size, {.steps = endless, .hangs_at = 0})[0]);
    cluster.advance(900ms);
    expect_verdict(cluster, ErrorCode::peer_lost, "went away without leaving");
  }
}

TEST_CASE("links are dialled through an outage, and given up after heartbeat_timeout") {
  Cluster cluster({.workers = 2, .heartbeat_timeout = 5s, .min_workers = 2}, 1);
  cluster.start({.task_id = "0"});
  const Process& dialler = cluster.start({.task_id = "1"});
  while (cluster.status().phase != Phase::linking) cluster.advance(step_time);
  cluster.refuses_connections = true;
  cluster.advance(4s);
  REQUIRE_FALSE(dialler.has_linked);
  SUBCASE("a shorter outage") {
    cluster.refuses_connections = false;
    cluster.advance(5s);
    expect_success(cluster);
  }
  SUBCASE("a longer one") {
    cluster.advance(2s);
    expect_verdict(cluster, ErrorCode::peer_lost, "cannot be reached");
  }
}

TEST_CASE("without their tracker, workers name a lost peer within two heartbeat timeouts") {
  Cluster cluster({.workers = 9, .heartbeat_timeout = 3s, .min_workers = 9}, 1);
  cluster.call_timeout = forever;
  const auto workers = start_many(cluster, 9, {.steps = endless});
  Process& culprit = *workers[4];
  SUBCASE("that froze after the tracker died") {
    cluster.kill_tracker();
    cluster.advance(10s);
    culprit.is_frozen = true;
  }
  SUBCASE("that was killed after it") {
    cluster.kill_tracker();
    cluster.advance(10s);
    cluster.kill(culprit);
  }
  SUBCASE("that dropped off the network with the tracker") { cluster.tracker_zone = culprit.zone = 1; }
  cluster.advance(6s);
  CHECK(common_cause(workers, culprit).code == ErrorCode::peer_lost);
}

TEST_CASE("without a tracker, slow is still not dead") {
  Cluster cluster({.workers = 3, .heartbeat_timeout = 2s, .min_workers = 3}, 1);
  cluster.call_timeout = forever;
  const auto workers = start_many(cluster, 3, {.steps = 30});
  cluster.kill_tracker();
  workers[1]->busy_until = workers[1]->clock + 1min;
  cluster.advance(90s);
  CHECK(std::ranges::all_of(workers, &Process::has_succeeded));
}

TEST_CASE("without a tracker, abort reaches every rank") {
  Cluster cluster({.workers = 6, .min_workers = 6}, 1);
  const auto workers = start_many(cluster, 6, {.steps = endless});
  cluster.kill_tracker();
  Process& culprit = *workers[3];
  culprit.program.aborts_at = culprit.step + 2;
  cluster.advance(5s);
  CHECK(common_cause(workers, culprit).code == ErrorCode::aborted);
}

TEST_CASE("without a tracker, both ends of a silent link are named") {
  Cluster cluster({.workers = 2, .heartbeat_timeout = 2s, .min_workers = 2}, 1);
  const auto workers = start_many(cluster, 2, {.steps = endless});
  cluster.kill_tracker();
  cluster.break_a_link(*workers[0], true);
  cluster.advance(4s);
  for (const Process* worker : workers) {
    CHECK(worker->error.value().message.find("lost the link between them") != std::string::npos);
  }
}

TEST_CASE("an NCCL ID outlasts a pause of the tracker while it is relayed") {
  Cluster cluster({.workers = 2, .heartbeat_timeout = 2s, .min_workers = 2}, 1);
  cluster.call_timeout = forever;
  const auto workers = start_many(cluster, 2, {.steps = 12, .offers_device_at = 10});
  while (workers[0]->step < 10) cluster.advance(step_time);
  cluster.is_tracker_frozen = true;
  cluster.advance(5s);
  REQUIRE(workers[1]->step == 10);
  cluster.is_tracker_frozen = false;
  cluster.advance(5s);
  expect_success(cluster);
  CHECK(workers[1]->session->nccl_id() == "an id");
}

TEST_CASE("a thousand workers on a loaded host report one cause") {
  constexpr int size = 1000;
  Cluster cluster({.workers = size, .min_workers = size}, 1);
  cluster.call_timeout = forever;
  cluster.longest_wait_for_cpu = 500ms;
  const auto workers = start_many(cluster, size, {.steps = endless, .host = "one"});
  while (workers[0]->step == 0) cluster.advance(1s);
  cluster.longest_wait_for_cpu = 4s;
  cluster.message_cost = 4ms;
  Process& culprit = *workers[617];
  ErrorCode code = ErrorCode::peer_lost;
  SUBCASE("for a death") { cluster.kill(culprit); }
  SUBCASE("for a mismatch") {
    culprit.program.makes_odd_call_at = culprit.step + 1;
    code = ErrorCode::mismatch;
  }
  for (int second = 0; second < 90 && !std::ranges::all_of(workers, &Process::has_exited); ++second) {
    cluster.advance(1s);
  }
  CHECK(common_cause(workers, culprit) == cluster.verdict.value());
  CHECK(cluster.verdict.value().value().code == code);
}

}  // namespace
}  // namespace rallypoint::detail::sim
