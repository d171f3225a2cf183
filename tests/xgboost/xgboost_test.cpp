#include <doctest/doctest.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "common/base/limits.hpp"
#include "common/protocol/frames.hpp"
#include "tracker/xgboost/coordinator.hpp"

namespace rallypoint::detail::xgboost {
namespace {

using namespace std::chrono_literals;

/// A Coordinator on a made-up clock, and all that it has asked for.
class Scene {
 public:
  explicit Scene(TrackerConfig config) : workers_(config.workers), coordinator_(silenced(std::move(config)), now_) {}

  /// Opens a connection and says nothing yet.
  ConnectionId call(const std::string& host = "10.0.0.1") {
    coordinator_.on_call(++last_caller_, host);
    return last_caller_;
  }

  ConnectionId start(const std::string& task_id, const std::string& host = "10.0.0.1") {
    const ConnectionId caller = call(host);
    coordinator_.on_request(caller, {.task_id = task_id, .port = port_of(caller), .error_port = 1}, now_);
    return caller;
  }

  /// Starts tasks 0 to N - 1 and lets them link up.
  std::vector<ConnectionId> start_group() {
    std::vector<ConnectionId> group(static_cast<std::size_t>(workers_));
    for (int task = 0; ConnectionId & caller : group) caller = start(std::to_string(task++));
    for (const ConnectionId caller : group) hang_up(caller);
    return group;
  }

  ConnectionId say(Command command, int rank, ConnectionId caller) {
    coordinator_.on_request(caller, {command, rank, std::to_string(rank), workers_, 0, 0, "out of memory"}, now_);
    return caller;
  }
  void finalize(int rank) { hang_up(say(Command::shutdown, rank, call())); }
  void hang_up(ConnectionId caller) { coordinator_.on_hangup(caller, now_); }
  void kill(ConnectionId worker) { coordinator_.on_watch_ended(worker, "its connection closed", now_); }
  void report_exit(std::string_view task_id) { coordinator_.on_exit_reported(task_id, "exited with status 3", now_); }
  void block_error_port(ConnectionId worker) { coordinator_.on_watch_failed(worker, "Connection refused"); }

  ConnectionId attach(const std::string& name, int workers) {
    const ConnectionId launcher = call("10.0.0.1");
    coordinator_.on_launcher_message(launcher, wire::Attach{.launcher = name, .workers = workers}, now_);
    return launcher;
  }
  void beat(ConnectionId launcher) { coordinator_.on_launcher_message(launcher, wire::Heartbeat{}, now_); }
  void exit(ConnectionId launcher, const std::string& task_id, int status) {
    const std::string how = "exited with status " + std::to_string(status);
    coordinator_.on_launcher_message(launcher, wire::Exited{.task_id = task_id, .how = how, .succeeded = status == 0},
                                     now_);
  }

  void cancel() { coordinator_.cancel({ErrorCode::cancelled, "stopped"}); }
  void advance(Duration time) { coordinator_.on_tick(now_ += time); }

  static int port_of(ConnectionId worker) { return 9000 + static_cast<int>(worker); }
  [[nodiscard]] JobStatus status() const { return coordinator_.status(now_); }
  [[nodiscard]] bool has_survivors() const { return coordinator_.has_survivors(); }
  [[nodiscard]] Failure failure() const { return status().failure.value_or(Failure{}); }

  template <class Kind>
  std::vector<Kind> all() {
    for (Action& action : coordinator_.take_actions()) actions_.push_back(std::move(action));
    std::vector<Kind> found;
    for (const Action& action : actions_) {
      if (const Kind* one = std::get_if<Kind>(&action)) found.push_back(*one);
    }
    return found;
  }

  std::string heard_by(ConnectionId caller) {
    std::string bytes;
    for (const Reply& reply : all<Reply>()) bytes += reply.caller == caller ? reply.bytes : "";
    return bytes;
  }
  bool was_dismissed(ConnectionId caller) { return std::ranges::count(all<Dismiss>(), caller, &Dismiss::id) == 1; }
  std::set<ConnectionId> signalled(std::string_view signal) {
    std::set<ConnectionId> workers;
    for (const ReleaseErrorPort& unwatch : all<ReleaseErrorPort>()) {
      if (unwatch.signal == signal) workers.insert(unwatch.worker);
    }
    return workers;
  }

  /// "none", "success" or the failure's code.
  std::string verdict() {
    const std::vector<Verdict> verdicts = all<Verdict>();
    REQUIRE(verdicts.size() <= 1);
    if (verdicts.empty()) return "none";
    const std::optional<Failure>& cause = verdicts.front().failure;
    return std::string(cause ? to_string(cause->code) : "success");
  }

 private:
  static TrackerConfig silenced(TrackerConfig config) {
    config.log.threshold = LogLevel::off;
    return config;
  }

  int workers_;
  Instant now_{};
  Coordinator coordinator_;
  ConnectionId last_caller_ = 0;
  std::vector<Action> actions_;
};

bool mentions(const Failure& failure, std::string_view text) { return failure.message.find(text) != std::string::npos; }

std::string framed(const std::string& json) {
  const auto length = static_cast<std::uint32_t>(json.size());
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + json;
}

std::string request_of(const std::string& command, const std::string& task_id = "7") {
  return std::string(greeting) + framed(R"({"rank":0,"task_id":")" + task_id + R"(","world_size":-1})") +
         framed(command);
}

TEST_CASE("a request is read when all of it has come") {
  const std::string bytes = request_of(R"({"cmd":1, "error_port":81, "port":80, "of_a_later_release":[]})");
  for (std::size_t length = 0; length < bytes.size(); ++length) CHECK_FALSE(parse_request(bytes.substr(0, length)));
  const WorkerRequest request = parse_request(bytes).value_or(WorkerRequest{});
  CHECK(request.task_id == "7");
  CHECK(request.port == 80);
  CHECK(request.error_port == 81);
}

TEST_CASE("what cannot be a request is rejected") {
  CHECK_THROWS(parse_request("G"));
  CHECK_THROWS(parse_request(std::string(greeting) + "\xff\xff\xff\xff"));
  CHECK_THROWS(parse_request(request_of(R"({"cmd":2})", std::string(limits::task_id_bytes + 1, 'x'))));
  CHECK_THROWS(parse_request(request_of(R"({"cmd":2,"x":)" + std::string(99, '[') + std::string(99, ']') + "}")));
  CHECK_THROWS(parse_request(request_of(std::string(limits::message_bytes + 1, ' ')).substr(0, 100)));
  for (const char* command : {"", "{", "[]", "{}", R"({"cmd":0})", R"({"cmd":5})", R"({"cmd":"2"})", R"({"cmd":1})",
                              R"({"cmd":4,"msg":1})", R"({"cmd":1,"error_port":1,"port":65536})"}) {
    CAPTURE(command);
    CHECK_THROWS(parse_request(request_of(command)));
  }
}

TEST_CASE("a print that is too long or is not JSON is still read") {
  const auto message_in = [](const std::string& text) {
    return parse_request(request_of(R"({"cmd":4,"msg":")" + text + R"("})")).value_or(WorkerRequest{}).message;
  };
  CHECK(message_in(R"(C:\users\n\"a\")") == "C:\\users\n\"a\"");
  const std::string cut = message_in(std::string(2 * limits::message_bytes, 'x'));
  CHECK(cut.ends_with("xxx..."));
  CHECK(cut.size() > limits::message_bytes - 20);
  CHECK(cut.size() < limits::message_bytes);
}

TEST_CASE("ranks follow XGBoost's order of bytes, and each worker hears of the next") {
  Scene scene({.workers = 3});
  const ConnectionId two = scene.start("2", "10.0.0.1");
  const ConnectionId ten = scene.start("10", "10.0.0.3");
  CHECK(scene.heard_by(two) == world_size_frame(3));
  const ConnectionId one = scene.start("1", "10.0.0.2");
  CHECK(scene.heard_by(one) == world_size_frame(3) + next_worker_frame({"10.0.0.3", Scene::port_of(ten)}, 1));
  CHECK(scene.heard_by(ten) == world_size_frame(3) + next_worker_frame({"10.0.0.1", Scene::port_of(two)}, 2));
  CHECK(scene.heard_by(two) == world_size_frame(3) + next_worker_frame({"10.0.0.2", Scene::port_of(one)}, 0));
}

TEST_CASE("sorting by host comes before the task id") {
  Scene scene({.workers = 3, .sort_by = SortBy::host});
  scene.start("a", "10.0.0.9");
  scene.start("c", "10.0.0.10");
  scene.start("b", "10.0.0.10");
  std::string order;
  for (const WorkerStatus& worker : scene.status().workers) order += worker.who.task_id;
  CHECK(order == "bca");
}

TEST_CASE("the job succeeds, and the error ports are released, only when every rank has finished finalizing") {
  Scene scene({.workers = 2});
  const auto group = scene.start_group();
  scene.advance(24h);
  scene.finalize(0);
  scene.finalize(0);
  scene.kill(group[0]);
  scene.hang_up(scene.say(Command::shutdown, 1, scene.call("10.9.9.9")));
  const ConnectionId shutdown_connection = scene.say(Command::shutdown, 1, scene.call());
  CHECK(scene.verdict() == "none");
  CHECK(scene.signalled(release_signal).empty());
  scene.hang_up(shutdown_connection);
  CHECK(scene.verdict() == "success");
  CHECK(scene.signalled(release_signal).contains(group[1]));
  scene.cancel();
  CHECK(scene.verdict() == "success");
}

TEST_CASE("a worker that never comes is named, and the others are sent away") {
  Scene scene({.workers = 3, .join_timeout = 10s});
  scene.advance(1h);
  const ConnectionId waiting = scene.start("0");
  scene.start("2");
  scene.advance(9s);
  CHECK(scene.status().missing == std::vector{1});
  CHECK(scene.verdict() == "none");
  scene.advance(1s);
  CHECK(scene.verdict() == "timeout");
  CHECK(mentions(scene.failure(), R"(did not form within 10 s: 2 of 3 workers joined: task "0" on 10.0.0.1, )"
                                  R"(task "2" on 10.0.0.1; missing: task 1;)"));
  CHECK(scene.was_dismissed(waiting));
}

TEST_CASE("without numbered ids, the timeout lists who came") {
  Scene scene({.workers = 2, .join_timeout = 10s});
  scene.start("first");
  scene.advance(10s);
  CHECK(mentions(scene.failure(), R"(1 of 2 workers joined: task "first" on 10.0.0.1; check)"));
}

TEST_CASE("a worker that dies while the group gathers leaves its place open") {
  Scene scene({.workers = 2});
  scene.kill(scene.start("0"));
  scene.hang_up(scene.start("0"));
  CHECK(scene.status().workers.empty());
  scene.start_group();
  CHECK(scene.status().phase == Phase::running);
}

TEST_CASE("a launcher's report ends the wait for a worker that cannot come") {
  Scene scene({.workers = 2, .max_attempts = 2});
  scene.report_exit("1");
  CHECK(scene.verdict() == "peer_lost");
  CHECK(mentions(scene.failure(), R"(task "1" exited with status 3)"));
}

TEST_CASE("a dead worker is named at once, and the survivors are ended only on request") {
  for (const bool end_workers : {false, true}) {
    Scene scene({.workers = 4, .end_workers = end_workers});
    const auto group = scene.start_group();
    scene.finalize(3);
    scene.kill(group[1]);
    CHECK(scene.verdict() == "peer_lost");
    CHECK(scene.failure().rank == 1);
    CHECK(scene.signalled(exit_signal) == (end_workers ? std::set{group[0], group[2]} : std::set<ConnectionId>{}));
    scene.finalize(0);
    CHECK(scene.has_survivors() == !end_workers);
    scene.finalize(2);
    CHECK_FALSE(scene.has_survivors());
  }
}

TEST_CASE("an exit that overtakes its shutdown is no failure") {
  Scene scene({.workers = 1});
  const auto group = scene.start_group();
  const ConnectionId late = scene.call();
  scene.kill(group[0]);
  scene.report_exit("0");
  scene.advance(Coordinator::overtaking_time - 1ms);
  scene.hang_up(scene.say(Command::shutdown, 0, late));
  CHECK(scene.verdict() == "success");
}

TEST_CASE("a silent connection only delays the verdict, which blames the first to go") {
  Scene scene({.workers = 2});
  const auto group = scene.start_group();
  scene.call();
  scene.kill(group[1]);
  scene.kill(group[0]);
  scene.advance(Coordinator::overtaking_time);
  CHECK(scene.verdict() == "peer_lost");
  CHECK(scene.failure().rank == 1);
}

TEST_CASE("a reported error fails the job, although all shut down afterwards") {
  Scene scene({.workers = 1});
  scene.start_group();
  scene.say(Command::error, 0, scene.call());
  scene.finalize(0);
  CHECK(scene.verdict() == "aborted");
  CHECK(mentions(scene.failure(), "out of memory"));
}

TEST_CASE("a worker that does not link up, or does not follow the others out, is named") {
  Scene scene({.workers = 2, .join_timeout = 10s});
  SUBCASE("linking") {
    const ConnectionId linked = scene.start("0");
    scene.start("1");
    scene.hang_up(linked);
  }
  SUBCASE("leaving") {
    scene.start_group();
    scene.finalize(0);
  }
  scene.advance(9s);
  CHECK(scene.verdict() == "none");
  scene.advance(1s);
  CHECK(scene.verdict() == "timeout");
  CHECK(scene.failure().rank == 1);
}

TEST_CASE("one worker too many is sent away alone") {
  Scene scene({.workers = 1});
  scene.start_group();
  CHECK(scene.was_dismissed(scene.start("1")));
  scene.finalize(0);
  CHECK(scene.verdict() == "success");
}

TEST_CASE("a retried stage opens a new round, which the old workers cannot disturb") {
  Scene scene({.workers = 2, .max_attempts = 2});
  const auto old = scene.start_group();
  SUBCASE("after a death") { scene.kill(old[1]); }
  SUBCASE("while the old round seems alive") {}
  const ConnectionId first = scene.start("0");
  scene.finalize(0);
  const ConnectionId second = scene.start("1");
  scene.finalize(1);
  scene.kill(old[0]);
  scene.hang_up(first);
  scene.hang_up(second);
  const JobStatus status = scene.status();
  CHECK(std::ranges::count(status.workers, WorkerState::running, &WorkerStatus::state) == 2);
  CHECK(status.attempt == 1);
  CHECK(status.ended_generations.size() == 1);
  scene.finalize(0);
  scene.finalize(1);
  CHECK(scene.verdict() == "success");
}

TEST_CASE("a shutdown that may be an earlier attempt's neither ends the job nor starts its clock") {
  Scene scene({.workers = 2, .join_timeout = 60s, .max_attempts = 2});
  scene.kill(scene.start_group()[1]);
  scene.start_group();
  scene.finalize(0);
  scene.advance(1h);
  scene.finalize(1);
  CHECK(scene.verdict() == "none");
  SUBCASE("it was") { scene.finalize(0); }
  SUBCASE("it was not") { scene.advance(limits::answer_time); }
  CHECK(scene.verdict() == "success");
}

TEST_CASE("the verdict waits for the launchers' reports, and every launcher hears it") {
  for (const int status : {0, 3}) {
    Scene scene({.workers = 2, .join_timeout = 10s});
    const std::vector launchers{scene.attach("a", 1), scene.attach("b", 1)};
    scene.start_group();
    scene.finalize(0);
    scene.finalize(1);
    scene.exit(launchers[0], "0", 0);
    scene.exit(launchers[0], "0", 0);
    scene.advance(20s);
    CHECK(scene.verdict() == "none");
    scene.exit(launchers[1], "1", status);
    CHECK(scene.verdict() == (status == 0 ? "success" : "peer_lost"));
    CHECK(mentions(scene.failure(), "status 3 after XGBoost had finalized") == (status != 0));
    const std::string verdict =
        status == 0 ? wire::encode(wire::Goodbye{}) : wire::encode(wire::Failed{1, scene.failure()});
    for (const ConnectionId launcher : launchers) CHECK(scene.heard_by(launcher).ends_with(verdict));
  }
}

TEST_CASE("a launcher that is lost before its reports fails the job") {
  Scene scene({.workers = 1, .heartbeat_timeout = 30s});
  scene.attach("a", 1);
  scene.start_group();
  scene.finalize(0);
  scene.advance(29s);
  CHECK(scene.verdict() == "none");
  scene.advance(1s);
  CHECK(mentions(scene.failure(), "the launcher on 10.0.0.1 was lost"));
}

TEST_CASE("a node that was started twice does not end the workers that have its task ids") {
  Scene scene({.workers = 2});
  const ConnectionId live = scene.attach("live", 2);
  SUBCASE("after the group has formed") {
    scene.start_group();
    const ConnectionId twin = scene.attach("twin", 2);
    CHECK(scene.was_dismissed(scene.start("1")));
    scene.exit(twin, "1", 1);
    scene.exit(twin, "0", 143);
  }
  SUBCASE("while it gathers") {
    const ConnectionId twin = scene.attach("twin", 2);
    const ConnectionId first = scene.start("0");
    CHECK(scene.was_dismissed(scene.start("0")));
    scene.exit(twin, "0", 1);
    scene.exit(twin, "1", 143);
    scene.hang_up(scene.start("1"));
    scene.hang_up(first);
  }
  for (const int rank : {0, 1}) {
    scene.finalize(rank);
    scene.exit(live, std::to_string(rank), 0);
  }
  CHECK(scene.verdict() == "success");
}

TEST_CASE("a worker that exits with 0 has left if its shutdown was lost, but not if it sent none") {
  Scene scene({.workers = 1});
  const ConnectionId launcher = scene.attach("a", 1);
  const auto group = scene.start_group();
  std::string expected = "success";
  SUBCASE("the connection hangs") { scene.call(); }
  SUBCASE("the connection is reset") { scene.hang_up(scene.call()); }
  SUBCASE("there is none") { expected = "peer_lost"; }
  scene.kill(group[0]);
  scene.exit(launcher, "0", 0);
  CHECK(scene.verdict() == expected);
}

TEST_CASE("a group that nothing watches fails once it is silent") {
  Scene scene({.workers = 2, .heartbeat_timeout = 30s});
  for (const ConnectionId worker : scene.start_group()) scene.block_error_port(worker);
  scene.advance(29s);
  scene.say(Command::print, 1, scene.call());
  scene.advance(29s);
  CHECK(scene.verdict() == "none");
  scene.advance(1s);
  CHECK(scene.verdict() == "peer_lost");
  CHECK(mentions(scene.failure(), "10.0.0.1:1, cannot be reached (Connection refused)"));
}

TEST_CASE("closed error ports are no failure while something else would show a death") {
  const auto verdict_after_an_hour = [](Duration heartbeat_timeout, bool has_launcher, std::size_t closed) {
    Scene scene({.workers = 2, .heartbeat_timeout = heartbeat_timeout});
    const ConnectionId launcher = has_launcher ? scene.attach("a", 2) : 0;
    const auto group = scene.start_group();
    for (std::size_t i = 0; i < closed; ++i) scene.block_error_port(group[i]);
    for (int step = 0; step < 360; ++step) {
      if (has_launcher) scene.beat(launcher);
      scene.advance(10s);
    }
    return scene.verdict();
  };
  CHECK(verdict_after_an_hour(30s, true, 2) == "none");
  CHECK(verdict_after_an_hour(30s, false, 1) == "none");
  CHECK(verdict_after_an_hour(forever, false, 2) == "none");
}

TEST_CASE("the wait for a retry ends with the first cause") {
  Scene scene({.workers = 2, .max_attempts = 2, .rejoin_timeout = 5s});
  scene.kill(scene.start_group()[1]);
  scene.advance(4s);
  CHECK(scene.verdict() == "none");
  SUBCASE("at its limit") { scene.advance(1s); }
  SUBCASE("when the tracker is stopped") { scene.cancel(); }
  CHECK(scene.verdict() == "peer_lost");
  CHECK(scene.was_dismissed(scene.start("0")));
}

}  // namespace
}  // namespace rallypoint::detail::xgboost
