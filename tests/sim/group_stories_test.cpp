#include <doctest/doctest.h>

#include "tests/sim/stories.hpp"

namespace rallypoint::detail::sim {
namespace {

TEST_CASE("G1: a death reaches ranks in other groups, in a receive from any rank, and with requests open") {
  ScriptedJob job(
      {{call_on({0, 1}).as_request(), receive_from(any_rank)}, {call_on({1, 2})}, {receive_from(0)}, {sleep_for(1h)}});
  job.kill(*job.workers[3]);
  job.advance(1s);
  job.expect(ErrorCode::peer_lost, 3, {"went away"});
}

TEST_CASE("G2: members that differ in a subgroup's call are told within 2 s, though no link shows it") {
  ScriptedJob job({{sleep_for(1h)},
                   {call_on({1, 2, 3}, "rows"), sleep_for(3s), call_on({1, 2, 3}, "rows", 7)},
                   {call_on({1, 2, 3}, "rows"), call_on({1, 2, 3}, "rows")},
                   {call_on({1, 2, 3}, "rows"), call_on({1, 2, 3}, "rows")}});
  job.advance(4s);
  job.expect(ErrorCode::mismatch, 1, {R"(made call 2 of group "rows" (ranks 1-3) as allreduce(7 uint8)", "and 1 more"});
}

TEST_CASE("G2: a third member that is a little late decides which of two is the odd one") {
  ScriptedJob job({{call_on({0, 1, 2}, "", 7)}, {call_on({0, 1, 2})}, {sleep_for(900ms), call_on({0, 1, 2})}});
  job.advance(2s);
  job.expect(ErrorCode::mismatch, 0, {});
}

TEST_CASE("a member that leaves a subgroup early is a mismatch, and no death") {
  SUBCASE("with a link that closes") {
    ScriptedJob job({{call_on({0, 1}, "a"), call_on({0, 1}, "a")},
                     {call_on({0, 1}, "a"), leave_group({0, 1}, "a"), sleep_for(1h)}});
    job.advance(1s);
    job.expect(ErrorCode::mismatch, 1, {"left the group after call 1", R"(of group "a")"});
  }
  SUBCASE("before there is a link, and long after the other began to wait") {
    ScriptedJob job({{call_on({0, 1}, "a")}, {sleep_for(4s), leave_group({0, 1}, "a"), sleep_for(1h)}});
    job.advance(6s);
    job.expect(ErrorCode::mismatch, 1, {"left the group after call 0"});
  }
  SUBCASE("by leaving the job without a word of the group") {
    ScriptedJob job({{call_on({0, 1}, "a")}, {}}, {.steps = 0});
    job.advance(2s);
    job.expect(ErrorCode::mismatch, 1, {"left the job", R"(of group "a")"});
  }
}

TEST_CASE("a member that completes a call and leaves is not blamed for what another reported before") {
  for (int delay = 0; delay < 1500; delay += 60) {
    ScriptedJob job({{call_on({0, 1}), sleep_for(2s)}, {sleep_for(delay * 1ms), call_on({0, 1})}}, {.steps = 0});
    job.advance(5s);
    expect_success(job);
  }
}

TEST_CASE("G3: the rank that never makes the group is named, with what it made instead") {
  const Script usual{call_on({0, 1, 2}, "rows")};
  std::string made = "it has made no subgroup";
  Script odd;
  SUBCASE("it sleeps") { odd = {sleep_for(1h)}; }
  SUBCASE("it goes on to a call of the whole group") {}
  SUBCASE("it waits in a group with another order") {
    odd = {call_on({2, 1, 0}, "rows")};
    made = R"(it made group "rows" (ranks 2, 1, 0) instead)";
  }
  SUBCASE("it waits in a group with a rank that has no part in this") {
    odd = {call_on({1, 3}, "rows")};
    made = R"(it made group "rows" (ranks 1, 3) instead)";
  }
  // Whose timeout comes first must not matter.
  for (const bool odd_is_first : {false, true}) {
    Script others = usual;
    Script own = odd;
    Script& later = odd_is_first ? others : own;
    later.insert(later.begin(), sleep_for(2s));
    ScriptedJob job({others, own, others, {sleep_for(3s)}});
    job.advance(12s);
    job.expect(ErrorCode::timeout, 1, {R"(never made group "rows" (ranks 0-2))", made});
  }
}

TEST_CASE("G3: the rank that never enters the group's call is named") {
  ScriptedJob job({{call_on({0, 1}, "a"), call_on({0, 1}, "a")}, {call_on({0, 1}, "a")}});
  job.advance(9s);
  job.expect(ErrorCode::timeout, 1, {R"(has not entered call 2, allreduce(1 uint8, sum), of group "a")", "was call 1"});
}

TEST_CASE("a call that times out before it counts as stalled still names the absent member") {
  ScriptedJob job({{call_on({0, 2})}, {sleep_for(1h)}, {make_group({0, 2}), sleep_for(1h)}}, {}, {}, 100ms);
  job.expect(ErrorCode::timeout, 2, {"has not entered call 1"});
}

TEST_CASE("G4: the status and the timeout blame the end of the chain") {
  ScriptedJob job({{call_on({0, 1}, "a")},
                   {make_group({0, 1}, "a"), sleep_for(1s), call_on({1, 2}, "b")},
                   {make_group({1, 2}, "b"), sleep_for(1h)}});
  job.advance(2s);
  const std::string chain = R"(rank 0 waits for rank 1 in call 1, allreduce(1 uint8, sum), of group "a" (ranks 0, 1); )"
                            R"(rank 1 waits for rank 2 in call 1, allreduce(1 uint8, sum), of group "b" (ranks 1, 2))";
  CHECK(job.status().awaited == std::vector{2});
  CHECK(describe(job.status().chain) == chain);
  CHECK(job.status().cycle.empty());
  job.advance(6s);
  job.expect(ErrorCode::timeout, 2, {chain, "rank 0 gave up after 8 s"});
}

TEST_CASE("G4: the chain is also shown if a call of the whole group times out first") {
  ScriptedJob job({{sleep_for(1s), receive_from(1)}, {sleep_for(1s), receive_from(2)}, {sleep_for(1h)}, {}});
  job.advance(8s);
  job.expect(ErrorCode::timeout, 2,
             {"in which rank 3 waited 8 s", "rank 0 waits for rank 1", "rank 1 waits for rank 2"});
}

TEST_CASE("a request that no thread waits for carries no chain on") {
  ScriptedJob job({{call_on({0, 1})},
                   {make_group({0, 1}), sleep_for(1s), receive_from(2).as_request(), sleep_for(1h)},
                   {sleep_for(1h)}});
  job.advance(3s);
  CHECK(job.status().awaited == std::vector{1});
  job.advance(5s);
  job.expect(ErrorCode::timeout, 1, {});
}

TEST_CASE("a frozen rank at the end of a chain is named, not the one that waits for it") {
  ScriptedJob job({{receive_from(1)}, {sleep_for(1s), receive_from(2)}, {receive_from(0)}}, {},
                  {.heartbeat_timeout = forever});
  job.workers[2]->is_frozen = true;
  job.advance(12s);
  expect_verdict(job, ErrorCode::timeout, R"(rank 2 (task "2" on here) does not answer)");
}

TEST_CASE("a subgroup's link that goes silent or is reset names both ends") {
  for (const bool silently : {false, true}) {
    const Script member{call_on({0, 2}), sleep_for(2s), call_on({0, 2})};
    ScriptedJob job({member, {}, member}, {}, {.heartbeat_timeout = 3s});
    job.break_late_links(*job.workers[0], 2, silently);
    job.advance(silently ? 3500ms : 1s);
    CHECK_FALSE(job.verdict);
    job.advance(2s);
    expect_verdict(job, ErrorCode::peer_lost, "lost the link between them");
    const Failure cause = job.verdict.value().value();
    CHECK(cause.rank.value() + cause.other_rank.value() == 2);
    CHECK(cause.rank != 1);
  }
}

TEST_CASE("links that fail at new places in a job of subgroups do not use up its patience") {
  const Scripts busy = [](int /*rank*/, int /*size*/) { return Script(400, call_on({0, 1})); };
  Cluster cluster({.workers = 2, .max_restarts = 1, .min_workers = 2, .rejoin_timeout = 1s}, 1);
  const auto workers = start_tasks(cluster, {"0", "1"}, {.scripts = busy});
  for (int generation = 0; generation < 25; ++generation) {
    cluster.advance(2s + generation % 2 * 2s);
    cluster.break_late_links(*workers[0], 1, false);
  }
  CHECK_FALSE(cluster.verdict);
  CHECK(cluster.status().generation == 24);
}

TEST_CASE("G9: workers of a large job ask the tracker for addresses, and wait for one that is lost") {
  std::vector<Script> scripts(200, {sleep_for(2s)});
  std::vector<int> all;
  for (int rank = 0; rank < std::ssize(scripts); ++rank) all.push_back(rank);
  scripts[0].push_back(send_to(199));
  scripts[199].push_back(receive_from(0));
  ScriptedJob job(scripts, {.steps = 1}, {.rejoin_timeout = 5s, .state_file = "state"});
  Session& session = *job.workers[0]->session;
  CHECK(session.contacts_known() == 0);
  SUBCASE("all at once, over a line that is reset") {
    session.look_up(all, job.workers[0]->clock);
    job.advance(step_time);
    job.reset_line(*job.workers[0]);
    job.advance(1s);
    REQUIRE(session.contacts_known() == all.size());
    CHECK(session.contact(150)->who.task_id == "150");
  }
  SUBCASE("it is replaced in time") {
    job.kill_tracker();
    job.advance(3s);
    job.start_tracker(true);
    job.advance(5s);
    expect_success(job);
  }
  SUBCASE("it is not") {
    job.kill_tracker();
    job.advance(5s);
    CHECK_FALSE(job.workers[0]->error);
    job.advance(2500ms);
    for (const int rank : {0, 199}) CHECK(job.workers[rank]->error.value().code == ErrorCode::tracker_lost);
  }
}

TEST_CASE("G9: a small job makes its late links without a tracker") {
  ScriptedJob job({{sleep_for(2s), call_on({0, 1}), send_to(1)}, {call_on({0, 1}), receive_from(0)}});
  job.kill_tracker();
  job.advance(8s);
  for (const Process* worker : job.workers) CHECK(worker->has_succeeded);
}

TEST_CASE("G9: a peer that is dead when it is first dialled is lost, not gone") {
  ScriptedJob job({{sleep_for(1s), send_to(1)}, {sleep_for(1h)}});
  job.is_tracker_frozen = true;
  job.kill(*job.workers[1]);
  job.advance(600ms);
  job.is_tracker_frozen = false;
  job.advance(1s);
  job.expect(ErrorCode::peer_lost, 1, {});
}

TEST_CASE("without a tracker, a timeout still names the group and the call") {
  ScriptedJob job({{call_on({0, 1}, "a")}, {sleep_for(1h)}});
  job.kill_tracker();
  job.advance(12s);
  const std::string message = job.workers[0]->error.value().message;
  CHECK_MESSAGE(message.find(R"(waited 8 s in call 1, allreduce(1 uint8, sum), of group "a")") != std::string::npos,
                message);
}

TEST_CASE("the tracker asks only those involved in a stall, ever less often, and not once it is over") {
  std::vector<Script> scripts(20, {sleep_for(60s)});
  scripts[0] = {call_on({0, 1}), sleep_for(60s)};
  scripts[1] = {sleep_for(20s), call_on({0, 1}), sleep_for(60s)};
  ScriptedJob job(scripts, {}, {}, forever);
  job.advance(22s);
  const int probes = job.numbered_probes;
  CHECK(probes > 0);
  CHECK(probes <= 2 * 20);
  job.advance(20s);
  CHECK(job.numbered_probes == probes);
}

}  // namespace
}  // namespace rallypoint::detail::sim
