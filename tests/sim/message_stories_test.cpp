#include <doctest/doctest.h>

#include <climits>

#include "tests/sim/stories.hpp"

namespace rallypoint::detail::sim {
namespace {

bool has_logged(const Cluster& cluster, std::string_view words) {
  return cluster.transcript.find(words) != std::string::npos;
}

TEST_CASE("G5: a cycle is logged and shown within seconds, and ends the job only at the timeout") {
  std::vector<Script> scripts;
  std::string step;
  SUBCASE("both receive") {
    scripts = {{receive_from(1)}, {receive_from(0)}};
    step = "rank 1 waits for rank 0 in recv(1 bytes, from rank 0, tag 0)";
  }
  SUBCASE("both send 1 MiB") {
    scripts = {{send_to(1, 0, large)}, {send_to(0, 0, large)}};
    step = "rank 0 waits for rank 1 in send(1048576 bytes, to rank 1, tag 0)";
  }
  SUBCASE("two groups in opposite orders") {
    scripts = {{make_group({0, 1}, "b"), call_on({0, 1}, "a")}, {make_group({0, 1}, "a"), call_on({0, 1}, "b")}};
    step = R"(rank 1 waits for rank 0 in call 1, allreduce(1 uint8, sum), of group "b")";
  }
  SUBCASE("all receive from any rank") {
    scripts = {{receive_from(any_rank)}, {receive_from(any_rank)}};
    step = "from any rank";
  }
  // A third rank waits for both in a call of the whole group, and is no part of the cycle.
  scripts.emplace_back();
  const bool third_is_in_it = step == "from any rank";
  ScriptedJob job(scripts);
  job.advance(1s);
  CHECK(job.status().cycle.size() == 2);
  CHECK(job.status().awaited.empty());
  CHECK_MESSAGE(has_logged(job, step), job.transcript);
  job.advance(5s);
  CHECK_FALSE(job.verdict);
  CHECK(job.transcript.find("in a cycle") == job.transcript.rfind("in a cycle"));
  job.advance(3s);
  expect_verdict(job, ErrorCode::timeout, "in a cycle");
  expect_verdict(job, ErrorCode::timeout, step);
  CHECK((third_is_in_it || job.verdict.value().value().rank != 2));
}

TEST_CASE("a cycle of a thousand ranks is found within 3 s, and shown without its middle") {
  constexpr int workers = 1000;
  std::vector<Script> ring(workers);
  for (int rank = 0; rank < workers; ++rank) ring[rank] = {receive_from((rank + 1) % workers)};
  ScriptedJob job(ring, {}, {}, 4s);
  job.advance(2s);
  CHECK(job.status().cycle.size() == workers);
  job.advance(2s);
  expect_verdict(job, ErrorCode::timeout, "and so on through 994 more ranks; rank 997 waits for rank 998");
}

TEST_CASE("G6: a cycle that another thread breaks leaves the status, and nothing fails") {
  ScriptedJob job(
      {{receive_from(1).on_a_thread(), sleep_for(3s), send_to(1), sleep_for(2s)}, {receive_from(0), send_to(0)}});
  job.advance(1500ms);
  CHECK(job.status().cycle.size() == 2);
  job.advance(1500ms);
  CHECK(job.status().cycle.empty());
  job.advance(5s);
  expect_success(job);
}

TEST_CASE("G6: requests, or a receive that a busy third rank can end, make no cycle") {
  std::vector<Script> scripts{{receive_from(1).as_request(), sleep_for(4s), send_to(1)}, {receive_from(0), send_to(0)}};
  SUBCASE("requests") {}
  SUBCASE("any rank") {
    scripts = {{receive_from(any_rank), send_to(1)}, {receive_from(0)}, {sleep_for(4s), send_to(0)}};
  }
  ScriptedJob job(scripts);
  job.advance(7s);
  expect_success(job);
  CHECK_FALSE(has_logged(job, "cycle"));
}

TEST_CASE("ranks that wait for each other in turn make no cycle, however late their reports are") {
  Script first;
  Script second;
  for (int turn = 0; turn < 40; ++turn) {
    first.insert(first.end(), {sleep_for(400ms), send_to(1), receive_from(1)});
    second.insert(second.end(), {receive_from(0), sleep_for(400ms), send_to(0)});
  }
  ScriptedJob job({first, second});
  job.longest_delay = 400ms;
  job.advance(45s);
  expect_success(job);
  CHECK_FALSE(has_logged(job, "cycle"));
}

TEST_CASE("a message's timeout says what the other end has not done") {
  SUBCASE("a send") {
    ScriptedJob job({{send_to(1, 5, large)}, {sleep_for(1h)}});
    job.advance(8s);
    job.expect(ErrorCode::timeout, 1, {"has not received the message of send(1048576 bytes, to rank 1, tag 5)"});
  }
  SUBCASE("a receive from any rank, which only one is free to end") {
    ScriptedJob job({{receive_from(any_rank)}, {sleep_for(1s), receive_from(0)}, {sleep_for(1h)}});
    job.advance(8s);
    job.expect(ErrorCode::timeout, 2, {"has not sent the message for recv(1 bytes, from any rank, tag 0)"});
  }
  SUBCASE("one that several could end blames none") {
    ScriptedJob job({{receive_from(any_rank)}, {sleep_for(1h)}, {sleep_for(1h)}});
    job.advance(2s);
    CHECK(job.status().awaited.empty());
    job.advance(6s);
    job.expect(ErrorCode::timeout, {}, {"which any of ranks 1-2 could end"});
  }
}

TEST_CASE("G7: a message whose other end has left is a mismatch within seconds") {
  const Program no_calls{.steps = 0};
  SUBCASE("the sender") {
    ScriptedJob job({{receive_from(1, 4)}, {}}, no_calls);
    job.advance(1s);
    job.expect(ErrorCode::mismatch, 1, {"left without sending", "recv(1 bytes, from rank 1, tag 4)"});
  }
  SUBCASE("every possible sender") {
    ScriptedJob job({{receive_from(any_rank)}, {}, {sleep_for(3s)}}, no_calls);
    job.advance(1500ms);
    CHECK_FALSE(job.verdict);
    job.advance(2500ms);
    job.expect(ErrorCode::mismatch, 0, {"every rank that could send has left (ranks 1-2)"});
  }
  SUBCASE("the receiver, before it is dialled") {
    ScriptedJob job({{sleep_for(1s), send_to(1, 4)}, {}}, no_calls);
    job.advance(1s);
    job.expect(ErrorCode::mismatch, 1, {"left without receiving send(1 bytes, to rank 1, tag 4) from rank 0"});
  }
  SUBCASE("the receiver, while the send waits") {
    ScriptedJob job({{send_to(1, 0, large)}, {sleep_for(2s)}}, no_calls);
    job.advance(3s);
    job.expect(ErrorCode::mismatch, 1, {"left without receiving send(1048576 bytes"});
  }
}

TEST_CASE("G7: a job with a message that nobody received does not succeed") {
  ScriptedJob job({{send_to(1), send_to(1)}, {receive_from(0)}});
  job.advance(3s);
  expect_verdict(job, ErrorCode::mismatch, "1 message was sent and never received");
}

TEST_CASE("a sender that leaves at once is not blamed for what its receiver reported before") {
  for (int delay = 0; delay < 1500; delay += 60) {
    ScriptedJob job({{receive_from(1), sleep_for(2s)}, {sleep_for(delay * 1ms), send_to(0)}}, {.steps = 0});
    job.advance(5s);
    expect_success(job);
  }
}

TEST_CASE("a rank may start a receive from any rank, and later send to itself") {
  ScriptedJob job({{receive_from(any_rank).as_request(), sleep_for(4s), send_to(0)}, {}}, {.steps = 0});
  job.advance(5s);
  expect_success(job);
}

TEST_CASE("a silent link for messages is named as that, not as a cycle, also among more than one probe asks about") {
  constexpr int workers = 100;
  std::vector<Script> scripts(workers, {receive_from(0), receive_from(0), send_to(0)});
  scripts[0].clear();
  for (int rank = 1; rank < workers; ++rank) scripts[0].push_back(send_to(rank).as_request());
  scripts[0].insert(scripts[0].end(), {sleep_for(3s), send_to(90), receive_from(90)});
  ScriptedJob job(scripts, {}, {.heartbeat_timeout = 3s}, forever);
  job.advance(1s);
  job.break_late_links(*job.workers[0], 90, true);
  job.advance(9s);
  job.expect(ErrorCode::peer_lost, 0, {"and rank 90", "nothing sent has arrived for 3 s"});
}

TEST_CASE("reports that name ranks which do not exist change nothing") {
  ScriptedJob job({{sleep_for(4s)}, {receive_from(1).as_request(), sleep_for(4s), send_to(1)}});
  const auto group = [](GroupId id, RankList::Run run) { return GroupIdentity{id, "odd", {{run}}}; };
  const Call call{.number = 1};
  Activity& activity = job.workers[1]->activity;
  for (const RankList::Run run : {RankList::Run{0, 3, 1}, {0, 2, 0}, {-1, 2, 1}, {0, 0, 1}, {1, INT_MAX, INT_MAX}}) {
    activity.groups.push_back({.group = group(7, run), .call = call, .in_call = true, .stalled = true});
    activity.made_instead.push_back(group(7, run));
    activity.messages.push_back({group(7, run), {.kind = CallKind::recv, .root = any_rank}});
  }
  activity.groups.push_back({.group = group(whole_group, {0, 2, 1}), .call = call, .in_call = true, .stalled = true});
  for (const int peer : {any_rank, 2, INT_MIN})
    activity.messages.push_back({{}, {.kind = CallKind::send, .root = peer}});
  activity.messages.push_back({{}, call});
  job.advance(2s);
  CHECK(job.status().waits.size() == 1);
  job.advance(5s);
  expect_success(job);
}

}  // namespace
}  // namespace rallypoint::detail::sim
