#include <doctest/doctest.h>
#include <rallypoint/launcher.hpp>
#include <rallypoint/watcher.hpp>
#include <rallypoint/worker.hpp>

#include <array>
#include <future>
#include <list>
#include <thread>

#include "tests/api/helpers.hpp"

namespace rallypoint::testing {
namespace {

using Ending = Launcher::Ending;

/// A tracker, and a launcher whose tasks are this process's threads.
class OpenEndedJob {
 public:
  explicit OpenEndedJob(int workers, TrackerSettings settings = {}, std::optional<int> launched = {})
      : tracker(open_ended(workers, std::move(settings))),
        launcher(std::in_place, tracker, launched.value_or(workers)),
        environment_({"RALLYPOINT_LAUNCHER=" + launcher->worker_env("0").at("RALLYPOINT_LAUNCHER")}),
        workers_(workers) {}

  [[nodiscard]] WorkerSettings settings_of(int task) const {
    WorkerSettings settings = WorkerSettings::from_json(tracker.worker_args());
    settings.task_id = std::to_string(task);
    settings.log_level = "off";
    return settings;
  }
  /// Gives the sum of ones.
  std::future<int> count_ranks(int task, int rounds = 1) {
    return std::async(std::launch::async, [settings = settings_of(task), rounds] {
      std::array ranks{0};
      for (int round = 0; round < rounds; ++round) {
        Communicator comm = Communicator::join(settings);
        comm.allreduce(ranks = {1}, Op::sum);
        comm.leave();
      }
      return ranks[0];
    });
  }
  Watcher& watch(int task) { return watchers_.emplace_back(settings_of(task)); }
  std::vector<Watcher*> watch_all() {
    std::vector<Watcher*> all(workers_);
    for (int task = 0; task < workers_; ++task) all[task] = &watch(task);
    await_status(R"("phase":"running")");
    return all;
  }
  void await_status(std::string_view part) const {
    while (!contains(tracker.status(), part)) REQUIRE_FALSE(tracker.wait(Seconds(0.005)));
  }
  void end(int task, Ending ending = Ending::succeeded, std::string_view how = "exited with status 0") {
    launcher->report_exit(std::to_string(task), ending, how);
    REQUIRE(launcher->flush(Seconds(60)));
  }
  void expect_success_only_after_every_exit() {
    for (int task = 0; task < workers_; ++task) {
      CHECK_FALSE(tracker.wait(Seconds(0)));
      end(task);
    }
    tracker.wait();
  }

  Tracker tracker;
  std::optional<Launcher> launcher;

 private:
  static TrackerSettings open_ended(int workers, TrackerSettings settings) {
    settings.workers = workers;
    settings.host = "127.0.0.1";
    settings.log_level = "off";
    settings.open_ended = true;
    return settings;
  }

  Environment environment_;
  int workers_;
  std::list<Watcher> watchers_;
};

Watcher::Collective stalled_in(std::uint64_t number, std::string name = "all_reduce") {
  return {number, std::move(name), "8 float32", true, true};
}

TEST_CASE("an open-ended job needs no group") {
  OpenEndedJob job(2);
  check_text(job.tracker.status(), {"No task has asked for a group", R"("missing":[])"});
  SUBCASE("and succeeds with its tasks") { job.expect_success_only_after_every_exit(); }
  SUBCASE("and fails with one") {
    job.end(1, Ending::restartable, "exited with status 3");
    CHECK_ERROR(job.tracker.wait(), "peer_lost", R"(task "1" exited with status 3; see its output)");
  }
  SUBCASE("but a worker does not wait for a task that has ended") {
    job.end(1);
    CHECK_ERROR(job.count_ranks(0).get(), R"(task "1" exited with status 0 without joining)");
  }
}

TEST_CASE("the tasks of an open-ended job form one group after another, of either kind") {
  OpenEndedJob job(3);
  for (int turn = 0; turn < 2; ++turn) {
    std::array counts{job.count_ranks(0, 20), job.count_ranks(1, 20), job.count_ranks(2, 20)};
    for (std::future<int>& count : counts) CHECK(count.get() == 3);
    const std::array watchers{&job.watch(0), &job.watch(1), &job.watch(2)};
    watchers[0]->note_call(0, stalled_in(1));
    job.await_status("all_reduce(8 float32)");
    for (Watcher* watcher : watchers) watcher->leave();
  }
  job.expect_success_only_after_every_exit();
}

TEST_CASE("a rank that stays in the last group is named to one that waits for the next") {
  OpenEndedJob job(2);
  job.watch_all()[0]->leave();
  SUBCASE("in the status") {
    job.watch(0);
    job.await_status("The next group is waiting for rank 1");
    CHECK_FALSE(job.tracker.wait(Seconds(0)));
  }
  SUBCASE("and in the end") {
    WorkerSettings settings = job.settings_of(0);
    settings.join_timeout = Seconds(0.2);
    CHECK_ERROR(Communicator::join(settings), "timeout: rank 1 ", "has not left its group");
  }
}

TEST_CASE("workers turn watchers away, and the job goes on") {
  OpenEndedJob job(2);
  Watcher& watcher = job.watch(1);
  std::future<int> first = job.count_ranks(0);
  while (!watcher.problem()) std::this_thread::yield();
  check_text(watcher.problem().value(), {"Rallypoint's own collectives"});
  CHECK(job.count_ranks(1).get() == 2);
  CHECK(first.get() == 2);
  job.expect_success_only_after_every_exit();
}

TEST_CASE("an open-ended job does not wait for ever for a node") {
  TrackerSettings settings;
  SUBCASE("that never comes") {
    settings.join_timeout = Seconds(0.3);
    const OpenEndedJob job(3, settings, 2);
    CHECK_ERROR(job.tracker.wait(), "timeout", "of the 3 tasks");
  }
  SUBCASE("whose launcher is lost") {
    settings.heartbeat_timeout = Seconds(1);
    OpenEndedJob job(2, settings);
    job.launcher.reset();
    CHECK_ERROR(job.tracker.wait(), "peer_lost", "launcher was lost");
  }
}

TEST_CASE("what watchers note never ends a job") {
  OpenEndedJob job(3);
  const std::vector<Watcher*> ranks = job.watch_all();
  ranks[0]->note_call(0, stalled_in(1));
  ranks[1]->note_call(0, stalled_in(1, "barrier"));
  ranks[0]->note_messages({{0, false, 1, "4 int64"}});
  ranks[1]->note_messages({{0, false, 0, ""}});
  ranks[2]->leave();
  job.await_status(R"("cycle":[{)");
  check_text(job.tracker.status(), {"recv(4 int64, from rank 1)", "recv(from rank 0)", "barrier(8 float32)"});
  ranks[0]->leave();
  // Rank 1 ends as by `_exit`.
  job.expect_success_only_after_every_exit();
}

TEST_CASE("a watched rank's error is traced to its cause") {
  OpenEndedJob job(3);
  const std::vector<Watcher*> ranks = job.watch_all();
  for (Watcher* rank : ranks) rank->note_call(0, {40, "all_reduce"});
  ranks[0]->note_call(0, stalled_in(41));
  ranks[1]->note_call(0, stalled_in(41));
  job.await_status(R"("ranks":[0,1],"awaited":[2])");
  const auto verdict = [&] { return ranks[0]->explain("Connection reset by peer"); };

  SUBCASE("a rank that is absent") {
    check_text(verdict(), {"rank 2 (", "has not entered call 41, all_reduce(8 float32)"});
  }
  SUBCASE("also when the call has let another rank through") {
    ranks[1]->note_call(0, stalled_in(42));
    job.await_status("\"number\":42");
    check_text(job.tracker.status(), {"for rank 2 (task"});
    check_text(verdict(), {"rank 2 (", "has not entered call 41"});
  }
  SUBCASE("one at the end of a chain") {
    ranks[2]->add_group({1, 2}, "pair");
    ranks[1]->note_call(0, {40, "all_reduce"});
    ranks[1]->note_call(ranks[1]->add_group({1, 2}, "pair"), stalled_in(1));
    check_text(verdict(), {"rank 2 (", R"(of group "pair")"});
  }
  SUBCASE("one in another call") {
    ranks[2]->note_call(0, stalled_in(41, "broadcast"));
    check_text(verdict(), {"rank 2 (", "made call 41 as broadcast(8 float32)"});
  }
  SUBCASE("one that has left") {
    ranks[2]->leave();
    check_text(verdict(), {"rank 2 left after call 40"});
  }
  SUBCASE("one that has ended without a word") {
    job.end(2);
    check_text(verdict(), {"rank 2 (", "ended while rank 0 needed it (Connection reset by peer)"});
  }
  SUBCASE("one that was killed") {
    job.end(2, Ending::failed, "was killed by SIGKILL");
    check_text(verdict(), {"rank 2 (", "was killed by SIGKILL", "out-of-memory"});
  }
  SUBCASE("one that has raised") {
    ranks[2]->abort("ValueError: bad batch");
    check_text(verdict(), {"rank 2 (", "aborted: ValueError: bad batch"});
  }
  SUBCASE("one that was killed in its wait, behind a script that hides it") {
    job.end(1);
    check_text(verdict(), {"rank 1 (", "look for a kill"});
  }
  SUBCASE("and so is its end by a watchdog") {
    ranks[0]->note_watchdog();
    ranks[0]->note_messages({{0, false, 2, "a sign that the tracker has heard"}});
    job.await_status("a sign");
    job.end(0, Ending::failed, "was killed by SIGABRT");
    CHECK_ERROR(job.tracker.wait(), "timeout: rank 2 (", "has not entered call 41", "it was killed by SIGABRT");
  }
  SUBCASE("but with no watchdog, a rank that aborts while it waits is the cause itself") {
    job.end(0, Ending::failed, "was killed by SIGABRT");
    CHECK_ERROR(job.tracker.wait(), "peer_lost: rank 0 (");
  }
  SUBCASE("as is one that is killed") {
    job.end(0, Ending::failed, "was killed by SIGKILL");
    CHECK_ERROR(job.tracker.wait(), "peer_lost: rank 0 (");
  }
}

TEST_CASE("a watched error with no known cause blames nobody") {
  OpenEndedJob job(2);
  SUBCASE("in a group") {
    check_text(job.watch_all()[0]->explain("Timed out"), {"may lie with another rank: Timed out"});
  }
  SUBCASE("before it") {
    Watcher& first = job.watch(0);
    job.await_status(R"("missing":["1"])");
    check_text(first.explain("Timed out"), {"before task 1 had come: Timed out"});
  }
  check_text(job.tracker.status(), {R"("rank":null)", R"("task_id":"")"});
}

TEST_CASE("a task that has ended is named to watchers that wait for it") {
  OpenEndedJob job(2);
  job.end(1);
  Watcher& first = job.watch(0);
  job.await_status("exited with status 0 without joining");
  check_text(first.explain("Timed out"), {R"(task "1" exited with status 0 without joining)"});
}

TEST_CASE("a watcher that cannot join says why") {
  const Environment environment;
  TrackerSettings settings;
  settings.workers = 1;
  settings.host = "127.0.0.1";
  settings.log_level = "off";
  const Tracker tracker(settings);
  const Watcher watcher(WorkerSettings::from_json(tracker.worker_args()));
  while (!watcher.problem()) std::this_thread::yield();
  check_text(watcher.problem().value(), {"admits no watchers"});
  CHECK_ERROR(Watcher({}), "invalid_argument", "needs a tracker");
}

}  // namespace
}  // namespace rallypoint::testing
