#include <fmt/format.h>

#include <algorithm>

#include "common/base/secrets.hpp"
#include "tracker/core/coordinator.hpp"

namespace rallypoint::detail {
namespace {

constexpr std::size_t most_generations_remembered = 32;
// A link that breaks again and again costs no restart, so it needs a limit of its own.
constexpr int most_link_failures_in_a_row = 20;

Failure with_remark(Failure cause, std::string_view remark) {
  cause.message += fmt::format(" ({})", remark);
  return cause;
}

}  // namespace

void Coordinator::count_link_failure(const Failure& cause, Instant now) {
  const std::uint64_t call = generation_ ? generation_->calls_reported() : 0;
  const std::uint64_t previous = std::exchange(last_link_failure_call_, call);
  // Age alone proves no progress: a link that drops large packets fails in the same call, however long the way there.
  const bool is_same_call = std::max(call, previous) - std::min(call, previous) <= 1;
  if (now - generation_start_ > config_.rejoin_timeout && !is_same_call) link_failures_in_a_row_ = 0;
  link_failures_in_a_row_ = cause.other_rank ? link_failures_in_a_row_ + 1 : 0;
}

void Coordinator::end_generation(Failure cause, bool recoverable, Instant now) {
  if (!recoverable || !config_.recovers() || committed_) return fail(cause, now);
  cause.code = ErrorCode::peer_lost;  // It was `timeout` if that came before a frozen worker's heartbeats were missed.
  count_link_failure(cause, now);
  if (roster_.count(WorkerState::left) > 0) {
    return fail(with_remark(cause, "others have already left; end with `finish` to recover from this"), now);
  }
  if (link_failures_in_a_row_ > most_link_failures_in_a_row) return fail(with_remark(cause, "links keep failing"), now);
  if (roster_.size() - roster_.count(WorkerState::lost) + replacements_to_expect() < config_.min_workers) {
    return fail(with_remark(cause, explain_shortage({})), now);
  }

  cause_ = cause;
  generation_.reset();
  if (ended_.size() == most_generations_remembered) ended_.erase(ended_.begin());
  ended_.push_back({generation_number_, cause});
  out_.log(LogLevel::warning, fmt::format("generation {} has ended: {}", generation_number_, cause.message));
  for (auto& [task_id, member] : roster_) {
    if (member.state != WorkerState::linking && member.state != WorkerState::running) continue;
    member.state = WorkerState::interrupted;
    out_.send(member.connection, wire::Failed{generation_number_, cause, true});
  }
  enter(Phase::regrouping, now);
}

int Coordinator::replacements_to_expect() const {
  int vacancies = config_.workers - roster_.size();
  for (const auto& [task_id, member] : roster_) {
    if (member.state == WorkerState::lost && member.worth_waiting_for) ++vacancies;
  }
  return std::max(0, std::min(vacancies, config_.max_restarts - restarts_));
}

std::string Coordinator::explain_shortage(Duration waited) const {
  if (waited >= config_.rejoin_timeout && split_brain_guard_.earlier_group_may_live()) {
    return "the whole group fell silent, and did not come back within rejoin_timeout; check the network";
  }
  if (waited >= config_.rejoin_timeout)
    return "no replacement came within rejoin_timeout; raise it, or lower min_workers";
  return fmt::format("no replacement can come after {} of {} restarts; raise max_restarts, or lower min_workers",
                     restarts_, config_.max_restarts);
}

void Coordinator::await_next_generation(Instant now) {
  evict_the_silent(now);
  const Duration waited = now - *phase_start_;
  const int ready = roster_.count(WorkerState::joined);
  int busy = 0;
  bool is_anyone_away = false;
  for (const auto& [task_id, member] : roster_) {
    is_anyone_away = is_anyone_away || member.eviction || (member.is_present() && member.connection == 0);
    if (member.state != WorkerState::interrupted) continue;
    ++busy;
    straggler_ = task_id;
    // One that has gone silent is not late but lost, which its heartbeats will show if they have a limit.
    const Instant last_seen_busy = config_.heartbeat_timeout == forever ? now : member.last_heard;
    if (last_seen_busy - std::max(*phase_start_, last_return_) < member.join.timeout) continue;
    return fail(blame(ErrorCode::timeout, member.who(),
                      fmt::format("has not called rejoin within {}; see what it is doing, or raise timeout",
                                  describe(member.join.timeout))),
                now);
  }
  const int coming = waited < config_.rejoin_timeout ? replacements_to_expect() : 0;
  if (ready + busy + coming < config_.min_workers) return fail(with_remark(*cause_, explain_shortage(waited)), now);
  if (busy > 0 || coming > 0 || is_anyone_away) return;
  if (split_brain_guard_.earlier_group_may_live()) {
    if (waited < config_.rejoin_timeout) return;
    return fail(with_remark(*cause_, "the whole group fell silent and may still be computing, so no other is formed"),
                now);
  }
  for (auto& [task_id, member] : roster_) member.worth_waiting_for = member.state != WorkerState::lost;
  generation_start_ = now;
  form_generation(now);
}

void Coordinator::resume(Instant now) {
  const Resumption::Group group = resumption_->survey(roster_);
  if (group.heard == 0) return;
  if (!phase_start_) phase_start_ = now;
  if (now - *phase_start_ < resumption_->wait_limit(group, roster_)) return;
  if (group.is_surely_newest) return take_over(group, now);
  if (!std::exchange(resumption_->has_explained_doubt, true)) {
    out_.log(LogLevel::warning, "waiting to take over: " + resumption_->explain_doubt(group));
  }
}

// Either carries on with the generation, or ends it.
void Coordinator::take_over(const Resumption::Group& group, Instant now) {
  const std::optional<Failure> cause = resumption_->explain_end(group);
  const auto deferred = resumption_->take_deferred();
  const auto exits = resumption_->take_deferred_exits();
  resumption_.reset();
  for (const GenerationRecord::Entry& entry : group.absent) {
    const bool is_replaced = roster_.find(entry.task_id) != nullptr;
    if (config_.recovers() && !is_replaced) launchers_.send(entry.launcher, wire::Evict{entry.task_id});
  }
  generation_number_ = group.generation;
  restarts_ = group.restarts;
  checkpointed_ = checkpointed_ || group.checkpointed;
  committed_ = group.committed;
  std::vector<Member*> leavers;
  for (int rank = 0; Member * member : group.members) {
    if (member != nullptr && member->state == WorkerState::left) {
      leavers.push_back(member);
    } else if (member != nullptr) {
      member->rank = rank;
      member->state = WorkerState::running;
    }
    if (member != nullptr && !member->join.launcher.empty()) launchers_.expect(member->join.launcher, now);
    if (member != nullptr && member->join.history && member->join.history->assigned >= 0) {
      member->local_rank = member->join.history->local_rank;
      member->first_host = member->join.history->first_host;
    }
    ++rank;
  }
  std::vector<Applicant> applicants = duplicate_claims_.take_all();
  for (auto entry = roster_.begin(); entry != roster_.end();) {
    Member& member = (entry++)->second;
    if (member.rank) continue;
    if (member.connection != 0) applicants.push_back({member.connection, member.join});
    roster_.erase(member);
  }
  out_.log(LogLevel::info, fmt::format("resumed generation {} with {} of its {} workers", group.generation, group.heard,
                                       group.members.size()));

  if (!cause) {
    split_brain_guard_.note_formed(group.members);
    assign_local_ranks(group.members);
    generation_.emplace(group.generation, group.members, config_.heartbeat_timeout, probes_, out_);
    for (Member* member : leavers) generation_->on_left_unseen(*member, now);
    save();
    enter(group.has_started ? Phase::running : Phase::linking, now);
    if (!group.has_started) generation_->assign(restarts_, checkpointed_);
    for (const Member* member : group.members) generation_->remind(*member);
    if (committed_) tell_all(wire::Committed{generation_number_});
  } else {
    end_generation(*cause, cause->code == ErrorCode::peer_lost, now);
  }
  for (const auto& [task_id, message] : deferred) {
    if (Member* member = roster_.find(task_id)) on_member_message(*member, message, now);
  }
  for (const auto& [launcher, report] : exits) on_launcher_message(launcher, report, now);
  for (Applicant& applicant : applicants) place(std::move(applicant), now);
}

void Coordinator::fail_if_no_survivor_returns(Instant now) {
  if (!phase_start_ || resumption_->survey(roster_).heard > 0) return;
  Instant& deadline = resumption_->gives_up_at;
  if (deadline == never && now - *phase_start_ >= std::max(config_.rejoin_timeout, config_.heartbeat_timeout)) {
    // The fresh workers must first be let in, or they would go on calling a tracker that has exited.
    if (job_.empty()) job_ = random_id();
    deadline = now + Resumption::time_to_redial;
  }
  if (now < deadline) return;
  const Failure all_gone{
      ErrorCode::state_lost,
      "the resumed tracker has no worker of the last group, so the job and its state are gone; start "
      "it again without `resume`"};
  fail(resumption_->fatal_cause().value_or(all_gone), now);
}

}  // namespace rallypoint::detail
