#include "tracker/core/stack_survey.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "common/base/limits.hpp"
#include "common/protocol/diagnosis.hpp"

namespace rallypoint::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration wait_before_asking = 2s;
constexpr Duration time_between_questions = 2s;
constexpr Duration time_between_looks = 250ms;
/// A worker that cannot read its stacks says so in half of this.
constexpr Duration time_to_locate = 2 * limits::stack_reading_time;
/// An older answer shows that a later question has gone unanswered.
constexpr Duration answer_lifetime = time_between_questions + time_to_locate;
/// Of the ranks that are waited for, and again of those that wait.
constexpr std::size_t most_located = 32;

/// A receive is often started long before its message is due.
bool may_hold_up_job(const StalledCall& stall) { return !stall.in_background || !is_message(stall.call); }

bool can_be_located(const Member& member) { return member.rank && member.is_present() && member.connection != 0; }

/// `never` if it does not wait.
Instant waiting_since(const Member& member) {
  if (!member.is_present()) return never;
  Instant since = member.sighting.device_wait_since;
  for (const Member::TimedStall& each : member.watch.stalls) {
    if (may_hold_up_job(each.stall)) since = std::min(since, each.since);
  }
  return since;
}

/// For each rank, since when others have waited for it; `never` if none does.
std::vector<Instant> awaited_since(const JobStatus& status, const std::vector<Member*>& group, Instant now) {
  std::vector<Instant> since(group.size(), never);
  for (const auto& [wait, elapsed] : status.waits) {
    if (!may_hold_up_job(wait.stall)) continue;
    for (const int rank : wait.awaited) {
      Instant& oldest = since[static_cast<std::size_t>(rank)];
      oldest = std::min(oldest, now - elapsed);
    }
  }
  // A device call has no place among the waits.
  Instant on_device = never;
  for (const Member* member : group) on_device = std::min(on_device, member->sighting.device_wait_since);
  for (const int rank : status.awaited) {
    if (Instant& oldest = since[static_cast<std::size_t>(rank)]; oldest == never) oldest = on_device;
  }
  return since;
}

/// The ranks that a summary of these waits may name.
std::vector<int> ranks_to_locate(const JobStatus& status) {
  std::vector<int> ranks = status.awaited;
  ranks.resize(std::min(ranks.size(), most_located));
  const std::size_t most = ranks.size() + most_located;
  const auto add = [&](int rank) {
    if (ranks.size() < most && std::ranges::count(ranks, rank) == 0) ranks.push_back(rank);
  };
  for (const WaitStep& step : status.cycle) add(step.waiter);
  // One from each wait in turn, so that a rank which is alone in its call is among them.
  for (std::size_t turn = 0; turn < most_located; ++turn) {
    for (const auto& [wait, elapsed] : status.waits) {
      if (may_hold_up_job(wait.stall) && turn < wait.waiters.size()) add(wait.waiters[turn]);
    }
  }
  return ranks;
}

void note_device_wait(Member& member, Instant now) {
  const auto waits = [](const auto& part) { return part.device.is_waiting(); };
  const bool is_waiting = member.is_present() && member.stalled &&
                          (waits(member.activity) || std::ranges::any_of(member.activity.groups, waits));
  Instant& since = member.sighting.device_wait_since;
  since = is_waiting ? std::min(since, now) : never;
}

bool has_answered_since(const Member& member, Instant time) {
  return member.sighting.answer && member.sighting.answered >= time;
}

/// Whether one that was asked at `start` may yet answer.
bool is_answer_due(const Member& member, Instant start, Instant now) {
  return now - start < time_to_locate && can_be_located(member) && !has_answered_since(member, start);
}

/// The blamed rank first. Nobody for a rank that is lost, may be, or has left: a line would not explain that.
std::vector<Member*> members_to_quote(const Generation& failed) {
  const Failure& cause = failed.failure().value();
  const bool is_about_calls = cause.code == ErrorCode::timeout || cause.code == ErrorCode::mismatch;
  if (!is_about_calls || failed.recoverable() || !cause.rank) return {};
  const auto at = [&](int rank) { return failed.group().at(static_cast<std::size_t>(rank)); };
  std::vector<Member*> named{at(*cause.rank)};
  if (named.front()->state == WorkerState::left) return {};
  if (cause.other_rank && cause.other_rank != cause.rank) named.push_back(at(*cause.other_rank));
  std::erase_if(named, [](const Member* member) { return !member->join.has_stacks; });
  return named;
}

void show_answer(WorkerStatus& worker, const Member& member, Instant now) {
  worker.whereabouts = member.sighting.answer;
  worker.whereabouts_age = now - member.sighting.answered;
}

}  // namespace

void StackSurvey::ask(Member& member, Instant now) {
  Member::Sighting& sighting = member.sighting;
  if (!can_be_located(member) || sighting.due_on == member.connection) return;
  sighting.question = ++questions_;
  sighting.asked = now;
  sighting.due_on = member.connection;
  out_.send(member.connection, wire::Locate{sighting.question});
}

void StackSurvey::on(Member& member, const wire::Located& answer, Instant now) {
  Member::Sighting& sighting = member.sighting;
  if (answer.number == 0 || answer.number != sighting.question) return;
  Whereabouts whereabouts = answer.whereabouts;
  make_safe(whereabouts);
  sighting.answer = std::make_shared<const Whereabouts>(std::move(whereabouts));
  sighting.true_after = sighting.asked;
  sighting.answered = now;
  sighting.due_on = 0;
}

void StackSurvey::on_tick(const Generation* generation, Instant now) {
  if (generation == nullptr || !generation->failure()) held_verdict_.reset();
  if (now < next_look_) return;
  next_look_ = now + time_between_looks;
  Instant oldest_wait = never;
  bool can_any_answer = false;
  for (auto& [task_id, member] : roster_) {
    if (now - member.sighting.answered > answer_lifetime) member.sighting.answer.reset();
    note_device_wait(member, now);
    oldest_wait = std::min(oldest_wait, waiting_since(member));
    can_any_answer = can_any_answer || member.join.has_stacks;
  }
  const Instant long_ago = now - wait_before_asking;
  if (generation == nullptr || !can_any_answer || oldest_wait > long_ago) return;

  JobStatus status;
  generation->add_waits_to(status, now);
  const std::vector<Instant> awaited = awaited_since(status, generation->group(), now);
  for (const int rank : ranks_to_locate(status)) {
    Member& member = *generation->group()[static_cast<std::size_t>(rank)];
    const bool is_long = std::min(waiting_since(member), awaited[static_cast<std::size_t>(rank)]) <= long_ago;
    if (is_long && member.join.has_stacks && now - member.sighting.asked >= time_between_questions) ask(member, now);
  }
  // Finding the waits takes longer the more ranks there are.
  next_look_ += 500us * static_cast<int>(generation->group().size());
}

void StackSurvey::add_to(JobStatus& status, const Generation& generation, Instant now) {
  const std::vector<Member*>& group = generation.group();
  const std::vector<Instant> awaited = awaited_since(status, group, now);
  for (WorkerStatus& worker : status.workers) {
    const auto rank = static_cast<std::size_t>(worker.who.rank.value_or(limits::workers));
    if (rank >= group.size() || worker.state != WorkerState::running) continue;
    const Member& member = *group[rank];
    const Instant waiting = waiting_since(member);
    // It is where it said only if nothing has happened since: the waits that hold it, or that it holds, are the same.
    const Instant since = waiting == never ? awaited[rank] : waiting;
    if (member.sighting.true_after >= since && has_answered_since(member, now - answer_lifetime)) {
      show_answer(worker, member, now);
    }
  }
}

bool StackSurvey::is_verdict_ready(const Generation& failed, Instant now) {
  const std::vector<Member*> named = members_to_quote(failed);
  if (!held_verdict_ && !named.empty()) {
    held_verdict_ = now;
    for (Member* member : named) ask(*member, now);
  }
  return std::ranges::none_of(named, [&](const Member* member) { return is_answer_due(*member, *held_verdict_, now); });
}

Failure StackSurvey::verdict_with_lines(const Generation& failed) const {
  Failure cause = failed.failure().value();
  for (const Member* member : members_to_quote(failed)) {
    // One that has died in its call since still was there.
    const bool holds = has_answered_since(*member, held_verdict_.value_or(never)) ||
                       (member->sighting.answer && member->sighting.true_after >= waiting_since(*member));
    const std::string whereabouts = holds ? describe(*member->sighting.answer) : "";
    if (whereabouts.empty()) continue;
    if (member->rank == cause.rank && locate_slow_rank(cause, whereabouts)) break;
    cause.message += fmt::format("; rank {} is {}", *member->rank, whereabouts);
  }
  return cause;
}

void StackSurvey::ask_all(Instant start) {
  for (auto& [task_id, member] : roster_) ask(member, start);
}

bool StackSurvey::have_all_answered(Instant start, Instant now) const {
  return std::none_of(roster_.begin(), roster_.end(),
                      [&](const auto& entry) { return is_answer_due(entry.second, start, now); });
}

void StackSurvey::add_all_to(JobStatus& status, Instant start, Instant now) const {
  const auto unanswered = std::make_shared<const Whereabouts>(Whereabouts{Whereabouts::Outcome::unanswered});
  for (WorkerStatus& worker : status.workers) {
    const Member* member = roster_.find(worker.who.task_id);
    if (member == nullptr || !member->rank || !member->is_present()) continue;
    if (has_answered_since(*member, start)) {
      show_answer(worker, *member, now);
    } else {
      worker.whereabouts = unanswered;
      worker.whereabouts_age = {};
    }
  }
}

}  // namespace rallypoint::detail
