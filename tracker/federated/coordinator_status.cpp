// The questions that a Coordinator answers about itself. coordinator.cpp holds what changes it.
#include <algorithm>

#include "tracker/federated/coordinator.hpp"

namespace rallypoint::detail::federated {

JobStatus Coordinator::status(Instant now) const {
  JobStatus status{.phase = phase_,
                   .expected = config_.workers,
                   .uptime = now.time_since_epoch(),
                   .missing = attendance().missing(),
                   .failure = failure_,
                   .job_name = config_.job_name};
  for (const auto& [rank, party] : parties_) {
    WorkerStatus worker{.who = party.who, .pid = party.pid, .state = party.state, .activity = party.activity};
    if (party.is_present()) worker.since_heartbeat = now - party.last_heard;
    worker.silent = party.is_present() && now - party.last_heard >= (config_.heartbeat_timeout / 3) + party.grace();
    worker.activity.in_call = is_waiting(rank);
    if (worker.activity.in_call) worker.in_call_for = now - party.entered_call;
    status.workers.push_back(std::move(worker));
  }
  if (!rounds_.empty()) status.awaited = find_stragglers(snapshots());
  return status;
}

bool Coordinator::holds_rank(const Address& connection) const {
  return std::ranges::any_of(parties_, [&](const auto& entry) { return entry.second.caller.connection == connection; });
}

bool Coordinator::has_told_everyone() const {
  return std::ranges::all_of(
      parties_, [](const auto& entry) { return entry.second.knows_verdict || !entry.second.is_present(); });
}

Duration Coordinator::heartbeat_period() const {
  return std::min<Duration>(config_.heartbeat_timeout / 6, std::chrono::seconds(5));
}

Failure Coordinator::explain_disagreement(const Round& round) const {
  std::vector<RankSnapshot> present;
  present.reserve(round.contributions.size());
  for (const auto& [rank, contribution] : round.contributions) {
    present.push_back({parties_.at(rank).who, {.recent = {contribution.call}}});
  }
  return find_mismatch(present).value_or(Failure{
      ErrorCode::mismatch, "the parties cut one call into different pieces; check that they all run one release"});
}

Failure Coordinator::explain_wait(int rank, Duration limit) const {
  if (std::ssize(parties_) == config_.workers) return explain_timeout(snapshots(), rank, {.limit = limit});
  return attendance().timed_out(limit, "check that those have started and can reach the server, or raise join_timeout");
}

std::vector<RankSnapshot> Coordinator::snapshots() const {
  std::vector<RankSnapshot> ranks;
  ranks.reserve(parties_.size());
  for (const auto& [rank, party] : parties_)
    ranks.push_back({party.who, party.activity, party.state == WorkerState::left});
  return ranks;
}

Attendance Coordinator::attendance() const {
  Attendance attendance(config_.workers, Attendance::By::rank);
  for (const auto& [rank, party] : parties_) attendance.add(party.who);
  return attendance;
}

bool Coordinator::is_waiting(int rank) const {
  return std::ranges::any_of(
      rounds_, [rank](const auto& entry) { return entry.second && entry.second->contributions.contains(rank); });
}

}  // namespace rallypoint::detail::federated
