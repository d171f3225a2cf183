// How the members of a Coordinator end: what its launchers report, and the verdict that follows.

#include <fmt/format.h>

#include <algorithm>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "common/protocol/frames.hpp"
#include "tracker/xgboost/coordinator.hpp"

namespace rallypoint::detail::xgboost {

void Coordinator::on_watch_failed(ConnectionId worker, std::string_view why) {
  Worker* member = find_member(worker);
  if (member == nullptr) return;
  member->watch_problem = fmt::format("its error port, {}, cannot be reached ({})",
                                      to_string(Address{member->who.host, member->error_port}), why);
  if (launchers_.empty()) {
    config_.log.warning(fmt::format("{} cannot be watched: {}", describe(member->who), member->watch_problem));
  }
}

void Coordinator::on_watch_ended(ConnectionId worker, std::string_view why, Instant now) {
  std::erase_if(predecessors_, [&](const Worker& each) { return each.caller == worker; });
  Worker* member = find_member(worker);
  if (member == nullptr) return;
  if (phase_ == Phase::gathering) return withdraw(worker);
  if (phase_ == Phase::retrying && member->state == WorkerState::interrupted) member->state = WorkerState::lost;
  if (has_group()) note({worker, member->who, fmt::format("was lost ({})", why), now});
  judge(now);
}

void Coordinator::on_exit_reported(std::string_view task_id, std::string_view how, Instant now) {
  if (!claim_refusal(task_id)) on_task_ended(task_id, how, Exit::Status::unknown, now);
}

void Coordinator::on_launcher_message(ConnectionId caller, const wire::Message& message, Instant now) {
  Launchers::Entry* launcher = launchers_.find(caller);
  if (const auto* attach = std::get_if<wire::Attach>(&message); attach != nullptr && launcher == nullptr) {
    return on_attach(caller, *attach, now);
  }
  if (launcher == nullptr) return dismiss(caller);
  launcher->last_heard = now;
  if (std::holds_alternative<wire::Heartbeat>(message)) tell(caller, wire::Probe{});
  const auto* report = std::get_if<wire::Exited>(&message);
  if (report == nullptr || report->task_id.size() > limits::task_id_bytes) return;
  tell(caller, wire::Restart{report->task_id, /*granted=*/false});
  if (launcher->is_done() || !launcher->exited.insert(report->task_id).second) return;
  if (has_group() && !launcher->predates_group) {
    std::ignore = claim_refusal(report->task_id);
  } else if (launcher->is_duplicate || (!report->succeeded && claim_refusal(report->task_id))) {
    launcher->is_duplicate = true;
  } else {
    on_task_ended(report->task_id, report->how, report->succeeded ? Exit::Status::succeeded : Exit::Status::failed,
                  now);
  }
  judge(now);
}

void Coordinator::on_attach(ConnectionId caller, const wire::Attach& attach, Instant now) {
  OpenCall& call = open_calls_.at(caller);
  call.has_sent_command = true;
  const ConnectionId useless = launchers_.attach(caller, call.host, attach, now);
  dismiss(useless);
  if (useless == caller) return;
  const Duration limit = config_.heartbeat_timeout;
  tell(caller, wire::Welcome{.job = id_, .heartbeat_period = limit / 6, .heartbeat_timeout = limit});
  if (has_ended()) tell(caller, verdict_for_launchers());
}

// The protocol names no process. But one that was refused is about to exit, and the watch tells of a member's own end.
bool Coordinator::claim_refusal(std::string_view task_id) {
  const Worker* member = find_task(task_id);
  const bool is_alive = member != nullptr && member->state != WorkerState::left && member->watch_problem.empty();
  const bool is_nobodys = member == nullptr && has_group() && count(WorkerState::left) == 0;
  if (refusals_ == 0 || !(is_alive || is_nobodys)) return false;
  --refusals_;
  return true;
}

void Coordinator::on_task_ended(std::string_view task_id, std::string_view how, Exit::Status status, Instant now) {
  const Worker* member = find_task(task_id);
  const WorkerId who = member != nullptr ? member->who : WorkerId{.task_id = std::string(task_id)};
  const std::string what = printable(shortened(how, limits::message_bytes));
  if (phase_ == Phase::gathering) {
    fail_job(blame(ErrorCode::peer_lost, who, what + " before the group had formed; see its output"));
  } else if (has_group()) {
    note({member != nullptr ? member->caller : 0, who, what, now, status});
    judge(now);
  }
}

void Coordinator::note(Exit exit) {
  const auto earlier = std::ranges::find(exits_, exit.worker, &Exit::worker);
  if (exit.worker == 0 || earlier == exits_.end()) {
    exits_.push_back(std::move(exit));
  } else if (exit.status != Exit::Status::unknown) {
    earlier->status = exit.status;
    earlier->how = std::move(exit.how);
  }
}

void Coordinator::judge(Instant now) {
  if (!has_group()) return;
  if (phase_ == Phase::linking && count(WorkerState::linking) == 0) {
    phase_ = Phase::running;
    if (count(WorkerState::left) == 0) deadline_.reset();
  }
  std::erase_if(exits_, [this](const Exit& exit) { return is_harmless(exit); });
  if (!exits_.empty()) return judge_first_exit(now);
  if (!all_have_finalized(now)) return;
  // What the workers do after finalizing takes as long as it takes.
  deadline_.reset();
  if (launchers_.awaited() != nullptr) return;
  phase_ = Phase::succeeded;
  for (const Worker& member : members_) actions_.emplace_back(ReleaseErrorPort{member.caller});
  for (const ConnectionId caller : launchers_.callers()) tell(caller, verdict_for_launchers());
  actions_.emplace_back(Verdict{});
}

bool Coordinator::is_harmless(const Exit& exit) {
  if (exit.status == Exit::Status::failed) return false;
  Worker* member = find_member(exit.worker);
  if (member == nullptr) return true;
  // `finalize` returns only after our greeting. So its shutdown was lost on the way, if we have greeted its host.
  const bool has_lost_its_shutdown =
      exit.status == Exit::Status::succeeded && (member->was_cut_off || has_pending_command(*member));
  if (has_lost_its_shutdown || member->may_have_left) member->state = WorkerState::left;
  return member->state == WorkerState::left;
}

void Coordinator::judge_first_exit(Instant now) {
  const Exit& first = exits_.front();
  Worker* member = find_member(first.worker);
  std::string what = first.how + "; see its output";
  if (member != nullptr && member->state == WorkerState::left) {
    what = first.how + " after XGBoost had finalized; see its output";
  } else if (member != nullptr) {
    const bool awaits_status = member->was_cut_off && first.status == Exit::Status::unknown && !launchers_.empty();
    if ((has_pending_command(*member) || awaits_status) && now - first.since < overtaking_time) return;
    member->state = WorkerState::lost;
    what = first.how + " before XGBoost had finalized; see its output and its host's system log";
  }
  fail_attempt(blame(ErrorCode::peer_lost, first.who, what), now);
}

bool Coordinator::has_pending_command(const Worker& member) const {
  return std::ranges::any_of(open_calls_, [&](const auto& call) {
    return !call.second.has_sent_command && call.second.host == member.who.host;
  });
}

bool Coordinator::all_have_finalized(Instant now) const {
  // Once the others have left, a member that is only slow would soon send a shutdown of its own.
  const bool has_waited = first_leave_ && now - *first_leave_ >= limits::answer_time;
  return std::ranges::all_of(members_, [&](const Worker& member) {
    if (member.state != WorkerState::left) return member.may_have_left && has_waited;
    return !open_calls_.contains(member.shutdown_connection);
  });
}

void Coordinator::judge_silence(Instant now) {
  const Duration limit = config_.heartbeat_timeout;
  if (limit == forever) return;
  for (const ConnectionId caller : launchers_.forget_silent(now - limit)) dismiss(caller);
  if (!has_group()) return;
  const Launchers::Entry* launcher = launchers_.awaited();
  const auto is_watched = [](const Worker& member) { return member.watch_problem.empty(); };
  const auto member = std::ranges::find_if(members_, &Worker::is_active);
  // While the watch shows that the workers are there, a silent launcher may yet come back.
  const bool is_watching = member != members_.end() && std::ranges::any_of(members_, is_watched);
  if (is_watching) return;
  if (launcher != nullptr && now - launcher->last_heard >= limit) {
    fail_attempt({.code = ErrorCode::peer_lost,
                  .message = fmt::format("the launcher on {} was lost before it could say how its workers ended; "
                                         "check that host",
                                         launcher->host),
                  .host = launcher->host},
                 now);
  } else if (member != members_.end() && !launchers_.run_whole_group() && now - last_heard_ >= limit &&
             std::ranges::none_of(members_, [this](const Worker& each) { return has_pending_command(each); })) {
    fail_attempt(blame(ErrorCode::peer_lost, member->who,
                       fmt::format("cannot be watched: {}. Nor can any other worker, and none has been heard for {}; "
                                   "let the tracker and the workers reach each other at that address, start them with "
                                   "`rallypoint run`, or set heartbeat_timeout to 0 to go on unwatched",
                                   member->watch_problem, describe(limit))),
                 now);
  }
}

wire::Message Coordinator::verdict_for_launchers() const {
  if (failure_) return wire::Failed{generation_, *failure_};
  return wire::Goodbye{};
}

void Coordinator::tell(ConnectionId launcher, const wire::Message& message) {
  if (open_calls_.contains(launcher)) actions_.emplace_back(Reply{launcher, wire::encode(message)});
}

}  // namespace rallypoint::detail::xgboost
