#include <doctest/doctest.h>

#include <algorithm>

#include "tests/sim/stories.hpp"
#include "tracker/status/pages.hpp"

namespace rallypoint::detail::sim {
namespace {

const Program answers_soon{.steps = endless, .stack_reading_time = 20ms};

/// Of three ranks, the last runs `odd`.
std::vector<Process*> start_with_odd_rank(Cluster& cluster, Program odd) {
  odd.task_id = "2";
  Process* last = &cluster.start(odd);
  std::vector<Process*> workers = start_tasks(cluster, {"0", "1"}, answers_soon);
  workers.push_back(last);
  return workers;
}

void expect_in_summary(const Cluster& cluster, std::string_view words) {
  const std::string summary = summarize(cluster.status());
  CHECK_MESSAGE(summary.find(words) != std::string::npos, summary);
}

bool shows_any_stack(const JobStatus& status) {
  return std::ranges::any_of(status.workers, [](const WorkerStatus& each) { return each.whereabouts != nullptr; });
}

TEST_CASE("S1: the status has the awaited rank's line within 5 s, and follows it") {
  Cluster cluster({.workers = 3}, 1);
  cluster.call_timeout = 1h;
  Process& stuck = *start_with_odd_rank(cluster, {.hangs_at = 0, .stack_reading_time = 20ms})[2];
  stuck.line = 88;
  CHECK(cluster.stack_questions == 0);
  cluster.advance(3s);
  expect_in_summary(cluster, "allreduce(1 uint8, sum); it is at train.py:88 in compute.");

  stuck.line = 89;
  cluster.advance(3s);
  expect_in_summary(cluster, "train.py:89");

  cluster.stack_questions = 0;
  cluster.advance(60s);
  CHECK(cluster.stack_questions <= 3 * 30);
}

TEST_CASE("a line is not shown for a later wait, nor once its rank has stopped answering") {
  Cluster cluster({.workers = 3}, 1);
  cluster.call_timeout = 1h;
  Process& stuck = *start_with_odd_rank(cluster, {.hangs_at = 0, .stack_reading_time = 20ms})[2];
  while (!cluster.status().workers[2].whereabouts) cluster.advance(step_time);
  SUBCASE("it hangs again") {
    stuck.program.hangs_at = 1;
    cluster.advance(1500ms);
    REQUIRE(cluster.status().awaited == std::vector{2});
  }
  SUBCASE("it freezes") {
    stuck.is_frozen = true;
    cluster.advance(4100ms);
  }
  CHECK_FALSE(cluster.status().workers[2].whereabouts);
}

TEST_CASE("S1: a timeout quotes the line, even one that comes before anybody has asked") {
  Cluster cluster({.workers = 3}, 1);
  cluster.call_timeout = 200ms;
  start_with_odd_rank(cluster, {.hangs_at = 0, .stack_reading_time = 500ms});
  cluster.advance(1500ms);
  expect_verdict(cluster, ErrorCode::timeout, "; it is at train.py:1 in compute; if it is only slow, raise timeout");
}

TEST_CASE("S2: a reading that never ends is reported, and costs no heartbeat") {
  Cluster cluster({.workers = 3, .heartbeat_timeout = 1s}, 1);
  cluster.call_timeout = 20s;
  start_with_odd_rank(cluster, {.hangs_at = 0, .stack_reading_time = 1h});
  cluster.advance(4s);
  expect_in_summary(cluster, "it is probably in native code that holds the interpreter's lock");
  cluster.advance(18s);
  expect_verdict(cluster, ErrorCode::timeout, "holds the interpreter's lock");
}

TEST_CASE("S3: a mismatch has both lines, and stays the cause if a rank dies while they are asked for") {
  Cluster cluster({.workers = 3, .max_restarts = 1, .min_workers = 2}, 1);
  const auto workers = start_with_odd_rank(cluster, {.makes_odd_call_at = 8, .stack_reading_time = 800ms});
  workers[2]->program.steps = endless;
  while (cluster.stack_questions == 0) cluster.advance(step_time);
  std::string lines = "same order; rank 2 is at train.py:1 in call; rank 0 is at train.py:1 in call";
  SUBCASE("all live") {}
  SUBCASE("one dies") {
    cluster.kill(*workers[1]);
    lines = "same order";
  }
  cluster.advance(3s);
  expect_verdict(cluster, ErrorCode::mismatch, lines);
}

TEST_CASE("lines are found through subgroups, messages and cycles") {
  SUBCASE("a chain") {
    ScriptedJob job({{call_on({0, 1})}, {receive_from(2)}, {sleep_for(1h)}}, answers_soon);
    job.advance(4s);
    expect_in_summary(job, "; rank 2 is at train.py:1 in compute.");
    job.advance(6s);
    job.expect(ErrorCode::timeout, 2, {"it is at train.py:1 in compute"});
  }
  SUBCASE("a cycle") {
    ScriptedJob job({{receive_from(1)}, {receive_from(0)}}, answers_soon);
    job.workers[1]->line = 7;
    job.advance(4s);
    expect_in_summary(job, "; rank 0 is at train.py:1 in compute; rank 1 is at train.py:7 in compute.");
    job.advance(6s);
    expect_verdict(job, ErrorCode::timeout, "rank 0 is at train.py:1");
    expect_verdict(job, ErrorCode::timeout, "rank 1 is at train.py:7");
  }
}

TEST_CASE("S6: nobody is asked while all are busy, though a receive has been started") {
  ScriptedJob job({{receive_from(1).as_request(), sleep_for(60s)}, {sleep_for(60s), send_to(0)}},
                  {.stack_reading_time = 20ms}, {}, 1h);
  job.advance(30s);
  CHECK(job.status().awaited.empty());
  job.advance(40s);
  expect_success(job);
  CHECK(job.stack_questions == 0);
}

TEST_CASE("S4: of 1,000 ranks only a few are asked unbidden, and a viewer gets them all in two groups") {
  constexpr int workers = 1000;
  Cluster cluster({.workers = workers}, 1);
  cluster.call_timeout = 1h;
  for (int task = 0; task < workers; ++task) {
    cluster.start({.task_id = std::to_string(task), .hangs_at = task == 682 ? 0 : -1, .stack_reading_time = 20ms});
  }
  cluster.advance(4500ms);
  expect_in_summary(cluster, "for rank 682");
  expect_in_summary(cluster, "it is at train.py:1 in compute");
  CHECK(cluster.stack_questions < 100);

  const std::string json = to_json_text(cluster.status_with_stacks());
  const std::size_t first = json.find(R"("description":"rank 682, thread \"main\"")");
  const std::size_t second = json.find(R"("description":"ranks 0-681, 683-999, thread \"main\"")");
  CHECK(first < second);
  CHECK(second != std::string::npos);
}

TEST_CASE("a viewer hears from each kind of rank, and waits only so long for a frozen one") {
  using enum Whereabouts::Outcome;
  Cluster cluster({.workers = 3}, 1);
  const auto workers = start_with_odd_rank(cluster, {.steps = endless});
  const auto outcome_of = [](const JobStatus& status, std::size_t rank) {
    return status.workers[rank].whereabouts->outcome;
  };
  CHECK(outcome_of(cluster.status_with_stacks(), 0) == read);
  CHECK_FALSE(shows_any_stack(cluster.status()));

  workers[1]->is_frozen = true;
  const JobStatus status = cluster.status_with_stacks();
  CHECK(outcome_of(status, 0) == read);
  CHECK(outcome_of(status, 1) == unanswered);
  CHECK(outcome_of(status, 2) == unavailable);
}

TEST_CASE("the rank that is late for every call is named, logged once, and forgotten when it catches up") {
  Cluster cluster({.workers = 3}, 1);
  Process& slow = *start_with_odd_rank(cluster, {.steps = endless, .extra_step_time = 700ms})[2];
  cluster.advance(120s);
  const Straggler straggler = cluster.status().straggler.value();
  CHECK(straggler.who.rank == 2);
  CHECK(straggler.share > 0.4);
  CHECK(straggler.share < 0.9);
  CHECK(cluster.transcript.find("last into most calls") != std::string::npos);
  CHECK(cluster.transcript.find("last into most calls") == cluster.transcript.rfind("last into most calls"));

  slow.program.extra_step_time = {};
  cluster.advance(40s);
  CHECK_FALSE(cluster.status().straggler);
}

TEST_CASE("S6: neither chance nor one long pause makes a straggler") {
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    Cluster cluster({.workers = 3}, seed);
    cluster.call_timeout = 1h;
    Process& saver = *start_with_odd_rank(cluster, {.steps = endless})[2];
    for (int second = 0; second < 200; ++second) {
      if (second == 60) saver.program.hangs_at = saver.step + 1;
      if (second == 120) saver.program.hangs_at = -1;
      cluster.advance(1s);
      REQUIRE_FALSE(cluster.status().straggler);
    }
  }
}

}  // namespace
}  // namespace rallypoint::detail::sim
