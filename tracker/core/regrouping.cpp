#include <fmt/core.h>

#include <algorithm>

#include "common/base/secrets.hpp"
#include "tracker/core/coordinator.hpp"

namespace rallypoint {
namespace {

constexpr Duration time_to_redial = std::chrono::seconds(2);
constexpr std::size_t most_generations_remembered = 32;
// A link that breaks again and again costs no restart, so it needs a limit of its own.
constexpr int most_link_failures_in_a_row = 20;

Failure with_remark(Failure cause, std::string_view remark) {
  cause.message += fmt::format(" ({})", remark);
  return cause;
}

bool is_veteran(const std::pair<const std::string, Member>& entry) {
  return entry.second.join.history.value_or(wire::History{}).generation >= 0;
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

void Coordinator::end_generation(Failure cause, bool might_pass, Instant now) {
  if (!might_pass || !config_.recovers()) return fail(cause, now);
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
  if (waited >= config_.rejoin_timeout)
    return "no replacement came within rejoin_timeout; raise it, or lower min_workers";
  return fmt::format("no replacement can come after {} of {} restarts; raise max_restarts, or lower min_workers",
                     restarts_, config_.max_restarts);
}

void Coordinator::regroup(Instant now) {
  const Duration waited = now - *phase_start_;
  const int ready = roster_.count(WorkerState::joined);
  int busy = 0;
  for (const auto& [task_id, member] : roster_) {
    if (member.state != WorkerState::interrupted) continue;
    ++busy;
    straggler_ = task_id;
    // One that has gone silent is not late but lost, which its heartbeats will show if they have a limit.
    const Instant last_seen_busy = config_.heartbeat_timeout == forever ? now : member.last_heard;
    if (last_seen_busy - *phase_start_ < member.join.timeout) continue;
    return fail(blame(ErrorCode::timeout, member.who(),
                      fmt::format("has not called rejoin within {}; see what it is doing, or raise timeout",
                                  describe(member.join.timeout))),
                now);
  }
  const int coming = waited < config_.rejoin_timeout ? replacements_to_expect() : 0;
  if (ready + busy + coming < config_.min_workers) return fail(with_remark(*cause_, explain_shortage(waited)), now);
  if (busy > 0 || coming > 0) return;
  for (auto& [task_id, member] : roster_) member.worth_waiting_for = member.state != WorkerState::lost;
  generation_start_ = now;
  form_generation();
  enter(Phase::linking, now);
}

// Finds the newest generation from what its members remember, and either carries on with it or ends it.
void Coordinator::resume(Instant now) {
  const wire::History* newest = nullptr;
  for (const auto& [task_id, member] : roster_) {
    const std::optional<wire::History>& history = member.join.history;
    if (history && history->generation > (newest == nullptr ? -1 : newest->generation)) newest = &*history;
  }
  if (newest == nullptr || newest->world_size < 1 || newest->world_size > config_.workers) return;
  const int generation = newest->generation;
  const int world_size = newest->world_size;

  std::vector<Member*> group(static_cast<std::size_t>(world_size));
  std::vector<Member*> veterans;
  std::vector<Member*> newcomers;
  std::vector<Member*> stale;
  for (auto& [task_id, member] : roster_) {
    const wire::History history = member.join.history.value_or(wire::History{});
    (history.assigned >= generation ? veterans : history.assigned < 0 ? newcomers : stale).push_back(&member);
    if (history.assigned == generation && history.rank >= 0 && history.rank < world_size) {
      group[static_cast<std::size_t>(history.rank)] = &member;
    }
  }
  const int heard = static_cast<int>(veterans.size());
  const bool is_whole = std::ranges::count(group, nullptr) == 0;
  // Even when every place could be filled, a newcomer must not get ahead of a veteran that is about to redial.
  const bool could_fill = heard + std::ssize(newcomers) >= config_.workers;
  const Duration patience =
      could_fill ? std::min(time_to_redial, config_.heartbeat_timeout) : config_.heartbeat_timeout;
  const bool waited_enough = heard >= world_size || now - *phase_start_ >= patience;
  // Without a majority, a newer generation may be running that we have not heard of.
  if (!is_whole && (!waited_enough || 2 * heard <= world_size)) return;

  for (Member* member : veterans) {
    const wire::History& history = *member->join.history;
    generation_number_ = std::max(generation_number_, history.assigned);
    restarts_ = std::max(restarts_, history.restarts);
    checkpointed_ = checkpointed_ || history.checkpointed;
    member->rank = history.rank;
    member->local_rank = history.local_rank;
    member->home = history.home;
    member->state = WorkerState::running;
  }
  std::vector<Applicant> applicants;
  newcomers.insert(newcomers.end(), stale.begin(), stale.end());
  for (Member* member : newcomers) {
    if (member->connection != 0) applicants.push_back({member->connection, member->join});
    roster_.erase(*member);
  }
  out_.log(LogLevel::info,
           fmt::format("resumed generation {} with {} of its {} workers", generation, heard, world_size));

  if (is_whole && generation_number_ == generation) {
    generation_.emplace(generation, group, config_.heartbeat_timeout, probes_, out_);
    enter(Phase::running, now);
    for (const Member* member : group) generation_->remind(*member);
  } else {
    Failure cause{ErrorCode::peer_lost,
                  fmt::format("generation {} did not outlast the tracker's restart", generation_number_)};
    if (heard < world_size) {
      const auto rank = static_cast<int>(std::ranges::find(group, nullptr) - group.begin());
      cause =
          blame(ErrorCode::peer_lost, {.rank = rank}, "did not come back to the restarted tracker; check that process");
    }
    end_generation(cause, true, now);
  }
  for (Applicant& applicant : applicants) place(std::move(applicant), now);
  replay_deferred(now);
}

void Coordinator::despair_of_veterans(Instant now) {
  if (!phase_start_ || std::any_of(roster_.begin(), roster_.end(), is_veteran)) return;
  if (!state_lost_at_ && now - *phase_start_ >= std::max(config_.rejoin_timeout, config_.heartbeat_timeout)) {
    // The fresh workers must first be let in, or they would go on calling a tracker that has exited.
    if (job_.empty()) job_ = random_id();
    state_lost_at_ = now + time_to_redial;
  }
  if (!state_lost_at_ || now < *state_lost_at_) return;
  fail({ErrorCode::state_lost,
        "only fresh workers came to the resumed tracker, so the job and its state are gone; start it again without "
        "`resume`"},
       now);
}

Failure Coordinator::no_majority(Duration limit) const {
  return {ErrorCode::timeout,
          fmt::format("the resumed tracker did not hear from a majority of the last group within {} ({} of its workers "
                      "are here), so another group may be running; check the others, or start the job again without "
                      "`resume`",
                      describe(limit), std::count_if(roster_.begin(), roster_.end(), is_veteran))};
}

void Coordinator::replay_deferred(Instant now) {
  for (const auto& [task_id, message] : std::exchange(deferred_, {})) {
    if (Member* member = roster_.find(task_id)) on_member_message(*member, message, now);
  }
}

}  // namespace rallypoint
