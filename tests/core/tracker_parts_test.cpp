// The parts of the tracker's Coordinator, each alone. tests/sim runs them together.
#include <doctest/doctest.h>

#include "tracker/core/coordinator.hpp"

namespace rallypoint::detail {
namespace {

using namespace std::chrono_literals;

TEST_CASE("attempts may skip numbers, but never go back or past their limit") {
  Attempts attempts(3, 2);
  CHECK_FALSE(attempts.may_open(2, false));
  CHECK(attempts.may_open(3, false));
  CHECK_FALSE(attempts.may_retry());
  attempts.open(3);
  CHECK_FALSE(attempts.may_open(3, false));
  CHECK_FALSE(attempts.may_open(7, true));
  CHECK(attempts.may_open(7, false));
  attempts.open(7);
  CHECK_FALSE(attempts.may_open(8, false));
  CHECK(attempts.explain_refusal(8, false).ends_with("in attempt 7; raise max_attempts"));
  CHECK(attempts.explain_refusal(3, false).ends_with("in attempt 7"));
}

TEST_CASE("a restart that is granted and then used counts once") {
  RestartBudget budget(2);
  budget.grant();
  budget.note_replacement();
  CHECK(budget.may_grant());
  budget.grant();
  CHECK_FALSE(budget.may_grant());
  CHECK(budget.left() == 1);
}

TEST_CASE("twenty broken links in a row are borne, and progress starts the count again") {
  const Failure broken_link{.code = ErrorCode::peer_lost, .rank = 0, .other_rank = 1};
  LinkFailures failures(60s);
  for (int count = 0; count < 20; ++count) failures.note_end(broken_link, 5, Instant(1s));
  CHECK_FALSE(failures.are_too_many());
  const auto is_too_many = [failures](const Failure& cause, std::uint64_t call, Duration age) {
    LinkFailures next = failures;
    next.note_end(cause, call, Instant(age));
    return next.are_too_many();
  };
  CHECK(is_too_many(broken_link, 500, 1s));
  CHECK(is_too_many(broken_link, 5, 61s));
  CHECK_FALSE(is_too_many(broken_link, 500, 61s));
  CHECK_FALSE(is_too_many({.code = ErrorCode::peer_lost, .rank = 0}, 5, 1s));
}

TEST_CASE("a new attempt forgets the work, and the status keeps the last 32 generations") {
  GenerationHistory history;
  for (int generation = 0; generation < 40; ++generation) {
    CHECK(history.begin_next() == generation);
    history.note_end({});
  }
  history.note_checkpoint();
  history.note_commit();
  history.start_over();
  CHECK_FALSE((history.is_checkpointed() || history.is_committed()));
  CHECK(history.begin_next() == 0);
  CHECK(history.ended().size() == 32);
  CHECK(history.ended().front().generation == 8);
}

TEST_CASE("the first phase ages from the first arrival, and a failed attempt does not end the job") {
  JobPhase phase;
  CHECK(phase.age(Instant(1h)) == 0s);
  phase.note_arrival(Instant(1h));
  phase.note_arrival(Instant(2h));
  CHECK(phase.age(Instant(3h)) == 2h);
  phase.enter(Phase::retrying, Instant(3h), Failure{});
  CHECK((phase.is_decided() && !phase.is_over() && phase.cause()));
}

TEST_CASE("a claim to a task id is contested only by an answer to its own probe") {
  DuplicateClaims claims;
  claims.add({7, {.task_id = "a"}}, 5, Instant(1s));
  claims.note_answer("a", 4);
  claims.note_answer("b", 5);
  CHECK(claims.take_contested(Instant(1s)).empty());
  claims.note_answer("a", 5);
  CHECK(claims.take_contested(Instant(0s)).empty());
  CHECK(claims.take_contested(Instant(1s)).size() == 1);
  CHECK_FALSE(claims.contains(7));
}

TEST_CASE("a group may live on only while all of it is silent, and none is known to be dead") {
  Roster roster;
  Member& first = roster.add({.task_id = "0", .instance = "x"}, 1, {});
  Member& second = roster.add({.task_id = "1", .instance = "y"}, 2, {});
  SplitBrainGuard guard;
  guard.note_formed({&first, &second});
  guard.note_silent(first.join);
  CHECK_FALSE(guard.earlier_group_may_live());
  guard.note_silent(second.join);
  CHECK(guard.earlier_group_may_live());
  guard.note_dead("1", "");
  CHECK_FALSE(guard.earlier_group_may_live());
}

TEST_CASE("a resumed tracker that no survivor comes to gives up, after the newcomers have had time to redial") {
  const TrackerConfig config{.workers = 2, .heartbeat_timeout = 30s, .rejoin_timeout = 60s};
  Roster roster;
  action::Outbox out;
  Resumption resumption(config, {}, roster, out);
  roster.add({.task_id = "0"}, 1, {});
  CHECK_FALSE(resumption.give_up_without_survivors(59s, Instant(59s)));
  CHECK_FALSE(resumption.is_giving_up());
  CHECK_FALSE(resumption.give_up_without_survivors(60s, Instant(60s)));
  CHECK(resumption.is_giving_up());
  CHECK(resumption.give_up_without_survivors(62s, Instant(62s)).value().code == ErrorCode::state_lost);
}

TEST_CASE("answers that are held follow what is added before their release") {
  action::Outbox out;
  out.hold(7, wire::Goodbye{});
  out.add(action::Save{});
  CHECK(out.holds_answers());
  out.release();
  const std::vector<action::OfTracker> actions = out.take();
  REQUIRE(actions.size() == 2);
  CHECK(std::holds_alternative<action::Save>(actions[0]));
  CHECK(std::get<action::Send>(actions[1]).to == 7);
  CHECK_FALSE(out.holds_answers());
}

TEST_CASE("the absent are named only if the workers are numbered") {
  Attendance attendance(4, Attendance::By::task);
  attendance.add({{}, "0", "a"});
  attendance.add({{}, "2", "b"}, false);
  const Failure cause = attendance.timed_out(5s, "wait");
  CHECK(cause.message ==
        R"(the group did not form within 5 s: 1 of 4 workers joined: task "0" on a; missing: tasks 1-3; wait)");
  CHECK(cause.task_id == "1");
  attendance.add({{}, "extra", "c"});
  CHECK(attendance.missing().empty());
}

}  // namespace
}  // namespace rallypoint::detail
