#include "tracker/core/coordinator.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/base/limits.hpp"
#include "common/base/overloaded.hpp"
#include "common/base/secrets.hpp"

namespace rallypoint {

Coordinator::Coordinator(TrackerConfig config, std::string outward_host)
    : config_(std::move(config)),
      admission_(config_, std::move(outward_host), out_),
      job_(config_.resume ? "" : random_id()),
      phase_(config_.resume ? Phase::resuming : Phase::gathering) {}

void Coordinator::on_message(ConnectionId from, const wire::Message& message, Instant now) {
  if (Member* member = roster_.find(from)) {
    member->last_heard = now;
    on_member_message(*member, message, now);
    // Between generations `advance` looks at every member, which would take N squared steps if every message led to it.
    const Member* straggler = phase_ == Phase::regrouping ? roster_.find(straggler_) : nullptr;
    if (straggler != nullptr && straggler->state == WorkerState::interrupted) return;
    if (!generation_ && std::holds_alternative<wire::Heartbeat>(message)) return;
  } else if (std::ranges::any_of(rivals_, [&](const auto& rival) { return rival.second.connection == from; })) {
    if (std::holds_alternative<wire::Heartbeat>(message)) out_.send(from, wire::Probe{});
  } else if (const std::optional<wire::Nonces> nonces = admission_.receive(from, message)) {
    if (const auto* exited = std::get_if<wire::Exited>(&message)) {
      on_exit(exited->task_id, exited->how, now);
      out_.send(from, wire::Goodbye{});
      out_.add(order::Dismiss{from});
    } else {
      on_join(from, std::get<wire::Join>(message), *nonces, now);
    }
  }
  advance(now);
}

void Coordinator::on_member_message(Member& member, const wire::Message& message, Instant now) {
  if (const auto* heartbeat = std::get_if<wire::Heartbeat>(&message)) on_heartbeat(member, *heartbeat);
  if (const auto* print = std::get_if<wire::Print>(&message)) {
    const std::string name = member.rank ? std::to_string(*member.rank) : printable(member.join.task_id);
    return out_.add(order::Print{fmt::format("[{}] {}", name, shortened(print->text, limits::message_bytes))});
  }
  if (phase_ == Phase::resuming && member.join.history) {
    if (std::holds_alternative<wire::Heartbeat>(message)) return;
    if (deferred_.size() < 8U * static_cast<std::size_t>(config_.workers))
      deferred_.emplace_back(member.join.task_id, message);
    if (std::holds_alternative<wire::Leave>(message)) {
      out_.send(member.connection, wire::Goodbye{});
      roster_.connect(member, 0);
    }
    return;
  }
  // What was sent before a regroup may still be in flight, and says nothing about the present generation.
  const auto pass_on = [&](const auto& report) {
    if (is_live(member) && report.generation == generation_->number()) generation_->on(member, report, now);
  };
  std::visit(Overloaded{
                 [&](const wire::Abort& abort) { on_abort(member, abort, now); },
                 [&](const wire::Leave& leave) { on_leave(member, leave, now); },
                 [&](const wire::Rejoin& rejoin) {
                   checkpointed_ = checkpointed_ || rejoin.checkpointed;
                   if (member.state == WorkerState::interrupted && rejoin.generation <= generation_number_) {
                     member.state = WorkerState::joined;
                   }
                 },
                 [&](const wire::Trouble& trouble) {
                   if (trouble.kind == wire::Trouble::Kind::join_timeout)
                     return on_join_timeout(member, trouble.limit, now);
                   pass_on(trouble);
                 },
                 [&](const wire::Heartbeat& heartbeat) { pass_on(heartbeat); },
                 [&](const wire::Linked& linked) { pass_on(linked); },
                 [&](const wire::Offer& offer) { pass_on(offer); },
                 [&](const wire::Finish& finish) { pass_on(finish); },
                 [](const auto& /*not for the tracker*/) {},
             },
             message);
}

void Coordinator::on_heartbeat(Member& member, const wire::Heartbeat& heartbeat) {
  out_.send(member.connection, wire::Probe{});
  checkpointed_ = checkpointed_ || heartbeat.checkpointed;
  if (!generation_ && heartbeat.generation == generation_number_) member.activity = heartbeat.activity;
  settle_rivalry(member, heartbeat.probe);
}

void Coordinator::on_abort(Member& member, const wire::Abort& abort, Instant now) {
  if (is_over() || phase_ == Phase::retrying) return;
  const bool might_pass = abort.cause.code == ErrorCode::peer_lost;
  if (generation_ && !member.rank) {  // A spare is no part of the group, and cannot end it.
    send_away(member.connection, abort.cause);
    roster_.connect(member, 0);
    member.state = WorkerState::lost;
  } else if (!might_pass) {
    fail(abort.cause, now);
  } else if (generation_ && abort.generation == generation_->number()) {
    end_generation(abort.cause, true, now);
  }
}

void Coordinator::on_leave(Member& member, const wire::Leave& leave, Instant now) {
  if (is_live(member) && leave.generation == generation_->number()) {
    generation_->on(member, leave, now);
    advance(now);
  } else if (phase_ == Phase::regrouping) {
    fail(*cause_, now);
  }
  if (is_live(member)) return lose(member, "left before its group had formed", now);
  out_.send(member.connection, wire::Goodbye{});
  if (phase_ == Phase::failed) log_last_calls(member);
  roster_.connect(member, 0);
  if (phase_ == Phase::gathering) return roster_.erase(member);
  member.state = WorkerState::left;
}

void Coordinator::on_join_timeout(Member& member, Duration limit, Instant now) {
  Failure cause = incomplete_group(limit);
  if (generation_ && !member.rank) {
    cause =
        blame(ErrorCode::timeout, member.who(), "was not needed within its join_timeout: the group went on without it");
  }
  if (!generation_ || !generation_->has_started() || !member.rank) on_abort(member, {.cause = cause}, now);
}

Failure Coordinator::incomplete_group(Duration limit) const {
  if (phase_ == Phase::resuming) return no_majority(limit);
  for (const auto& [task_id, member] : roster_) {
    if (member.state != WorkerState::linking && member.state != WorkerState::interrupted) continue;
    return blame(
        ErrorCode::timeout, member.who(),
        fmt::format("has not {} within {}; see what it is doing, or raise join_timeout",
                    member.state == WorkerState::linking ? "linked to its peers" : "called rejoin", describe(limit)));
  }
  Failure cause{ErrorCode::timeout,
                fmt::format("the group did not form within {}: {}; check that the others were started and can reach "
                            "the tracker, or raise join_timeout",
                            describe(limit), roster_.describe_attendance(config_.workers))};
  if (const std::vector<int> missing = roster_.missing(config_.workers); !missing.empty()) {
    cause.task_id = std::to_string(missing.front());
  }
  return cause;
}

void Coordinator::on_closed(ConnectionId id, const std::string& reason, Instant now) {
  admission_.forget(id);
  std::erase_if(rivals_, [&](const auto& rival) { return rival.second.connection == id; });
  Member* member = roster_.find(id);
  if (member == nullptr) return;
  roster_.connect(*member, 0);
  if (phase_ == Phase::failed) log_last_calls(*member);
  lose(*member,
       fmt::format("went away without leaving (connection to the tracker: {}); it crashed, was killed or exited: see "
                   "its output, and its host's log for an out-of-memory kill",
                   reason),
       now);
  advance(now);
}

void Coordinator::on_exit(const std::string& task_id, const std::string& how, Instant now) {
  const std::string what = printable(shortened(how, limits::message_bytes));
  Member* member = roster_.find(task_id);
  if (phase_ == Phase::gathering) {
    const Who who = member != nullptr ? member->who() : Who{.task_id = task_id};
    fail(blame(ErrorCode::peer_lost, who, what + " before the group had formed; see its output"), now);
  } else if (member != nullptr && member->state != WorkerState::left && phase_ != Phase::resuming) {
    member->worth_waiting_for = false;
    lose(*member, what + " without leaving; see its output", now);
  }
  advance(now);
}

void Coordinator::on_tick(Instant now) {
  for (const ConnectionId id : overdue(now)) {
    Member* member = roster_.find(id);
    if (member == nullptr) continue;
    lose(*member,
         fmt::format("sent no heartbeat for {}; check that process and its network, and if it only paused, raise "
                     "heartbeat_timeout",
                     describe(config_.heartbeat_timeout)),
         now);
  }
  if (generation_) generation_->on_tick(now);
  if (phase_ == Phase::resuming) resume(now);
  if (phase_ == Phase::resuming) despair_of_veterans(now);
  const Duration waited = now - phase_start_.value_or(now);
  const bool is_forming = phase_ == Phase::gathering || phase_ == Phase::linking || phase_ == Phase::resuming;
  if (is_forming && waited >= config_.join_timeout) fail(incomplete_group(config_.join_timeout), now);
  if (phase_ == Phase::retrying && now - *phase_start_ >= config_.rejoin_timeout) end_with(cause_);
  advance(now);
}

void Coordinator::lose(Member& member, const std::string& what, Instant now) {
  if (is_over() || phase_ == Phase::retrying || !member.is_present()) return;
  const Failure cause = blame(ErrorCode::peer_lost, member.who(), what);
  const std::string task_id = member.join.task_id;
  const ConnectionId connection = member.connection;
  const bool was_live = is_live(member);
  roster_.connect(member, 0);
  member.state = WorkerState::lost;
  if (was_live) {
    end_generation(cause, true, now);
  } else {
    out_.log(LogLevel::warning, cause.message);
    if (phase_ == Phase::gathering && connection != 0 && config_.recovers()) {
      frozen_before_start_[task_id] = {.who = member.who(), .pid = member.join.pid, .state = WorkerState::lost};
    }
    if (phase_ == Phase::gathering || phase_ == Phase::resuming) roster_.erase(member);
  }
  // It may only be frozen, and will read this when it wakes.
  const bool job_ended = is_over() || phase_ == Phase::retrying;
  send_away(connection,
            job_ended ? *cause_ : Failure{ErrorCode::refused, "this worker was given up for lost: " + cause.message});
  place_rivals(task_id, now);
}

void Coordinator::advance(Instant now) {
  if (phase_ == Phase::resuming && roster_.size() >= config_.workers) resume(now);  // Or else at the next tick.
  if (generation_ && generation_->failure()) end_generation(*generation_->failure(), generation_->might_pass(), now);
  if (generation_ && generation_->has_succeeded()) succeed();
  if (phase_ == Phase::linking && generation_->has_started()) enter(Phase::running, now);
  if (phase_ == Phase::regrouping) regroup(now);
  if (phase_ == Phase::gathering && roster_.size() == config_.workers) {
    form_generation();
    enter(Phase::linking, now);
  }
}

void Coordinator::form_generation() {
  std::vector<Member*> group = roster_.assign_ranks(config_.sort_by);
  out_.log(LogLevel::info, fmt::format("generation {} has {} workers", ++generation_number_, group.size()));
  generation_.emplace(generation_number_, std::move(group), config_.heartbeat_timeout, probes_, out_);
  generation_->assign(restarts_, checkpointed_);
  frozen_before_start_.clear();
  cause_.reset();
}

void Coordinator::succeed() {
  committed_ = generation_->has_finished();
  const Failure too_late{ErrorCode::refused, "the job has finished without needing this worker"};
  for (auto& [task_id, member] : roster_) {
    if (!member.is_present()) continue;
    if (member.rank) {
      out_.send(member.connection, wire::Goodbye{.finished = true});
    } else {
      send_away(member.connection, too_late);
    }
    member.state = WorkerState::left;
  }
  for (const auto& [task_id, rival] : std::exchange(rivals_, {})) send_away(rival.connection, too_late);
  end_with({});
}

void Coordinator::fail(const Failure& cause, Instant now) {
  cause_ = cause;
  generation_.reset();
  tell_all(wire::Failed{generation_number_, *cause_});
  for (const auto& [task_id, rival] : std::exchange(rivals_, {})) send_away(rival.connection, *cause_);
  if (attempts_opened_ == 0 || attempts_opened_ >= config_.max_attempts) return end_with(cause_);
  out_.log(LogLevel::warning, fmt::format("attempt {} failed; waiting for the next: {}", attempt_, cause_->message));
  enter(Phase::retrying, now);
}

void Coordinator::cancel(const Failure& cause) {
  if (is_over()) return;
  if (phase_ == Phase::retrying) return end_with(cause_);
  attempts_opened_ = config_.max_attempts;
  fail(cause, {});
}

void Coordinator::end_with(const std::optional<Failure>& failure) {
  generation_.reset();
  phase_ = failure ? Phase::failed : Phase::succeeded;
  if (!failure) out_.log(LogLevel::info, "the job has succeeded");
  if (failure) {
    const LogLevel level = failure->code == ErrorCode::cancelled ? LogLevel::info : LogLevel::error;
    out_.log(level, fmt::format("the job has failed ({}): {}", to_string(failure->code), failure->message));
    for (const auto& [task_id, member] : roster_) {
      if (member.connection == 0) log_last_calls(member);
    }
  }
  out_.add(order::Verdict{failure});
}

void Coordinator::log_last_calls(const Member& member) {
  // More would push the cause itself out of sight.
  constexpr int most_as_warnings = 16;
  if (member.activity.recent.empty() || cause_->code == ErrorCode::cancelled) return;
  std::string text = describe(member.who()) + " last reported";
  for (const Call& call : member.activity.recent) text += fmt::format(" #{} {}", call.number, describe(call));
  if (member.activity.in_call) text += ", unfinished";
  out_.log(++histories_logged_ <= most_as_warnings ? LogLevel::warning : LogLevel::info, text);
}

void Coordinator::tell_all(const wire::Message& message) {
  for (const auto& [task_id, member] : roster_) out_.send(member.connection, message);
}

void Coordinator::send_away(ConnectionId connection, const Failure& cause) {
  if (connection == 0) return;
  out_.send(connection, wire::Failed{generation_number_, cause});
  out_.add(order::Dismiss{connection});
}

void Coordinator::enter(Phase phase, Instant now) {
  phase_ = phase;
  phase_start_ = now;
}

Duration Coordinator::heartbeat_period() const {
  // With no limit on silence, heartbeats still feed the status.
  return config_.heartbeat_timeout == forever ? std::chrono::seconds(5) : config_.heartbeat_timeout / 6;
}

bool Coordinator::is_overdue(const Member& member, Instant now) const {
  return member.connection != 0 && now - member.last_heard >= config_.heartbeat_timeout;
}

std::vector<ConnectionId> Coordinator::overdue(Instant now) const {
  std::vector<ConnectionId> connections;
  for (const auto& [task_id, member] : roster_) {
    if (!is_over() && is_overdue(member, now)) connections.push_back(member.connection);
  }
  return connections;
}

ConnectionId Coordinator::connection_of(const std::string& task_id) {
  const Member* member = roster_.find(task_id);
  return member == nullptr ? 0 : member->connection;
}

bool Coordinator::has_listeners() const {
  return std::any_of(roster_.begin(), roster_.end(), [](const auto& entry) { return entry.second.connection != 0; });
}

JobStatus Coordinator::status(Instant now) const {
  JobStatus status{.phase = phase_,
                   .expected = config_.workers,
                   .generation = std::max(generation_number_, 0),
                   .attempt = attempt_,
                   .restarts = restarts_,
                   .uptime = now.time_since_epoch(),
                   .ended_generations = ended_,
                   .committed = committed_};
  for (const auto& [task_id, member] : roster_) {
    status.workers.push_back({.who = member.who(),
                              .pid = member.join.pid,
                              .state = member.state,
                              .since_heartbeat = now - member.last_heard,
                              .silent = member.connection != 0 && now - member.last_heard > 2 * heartbeat_period(),
                              .in_call_for = member.activity.in_call ? now - member.call_start : Duration{},
                              .activity = member.activity,
                              .restarts = member.restarts});
  }
  for (const auto& [task_id, worker] : frozen_before_start_) status.workers.push_back(worker);
  std::ranges::stable_sort(status.workers, {},
                           [](const WorkerStatus& each) { return each.who.rank.value_or(limits::workers); });
  if (!generation_ && phase_ != Phase::succeeded) status.missing = roster_.missing(config_.workers);
  if (generation_) status.awaited = generation_->awaited();
  if (phase_ == Phase::failed || phase_ == Phase::retrying) status.failure = cause_;
  return status;
}

}  // namespace rallypoint
