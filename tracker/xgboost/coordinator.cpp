#include "tracker/xgboost/coordinator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>

#include "common/base/secrets.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail::xgboost {
namespace {

constexpr std::size_t remembered_generations = 8;

}  // namespace

Coordinator::Coordinator(TrackerConfig config, Instant now)
    : config_(std::move(config)), id_(random_id()), started_(now), launchers_(config_.workers) {}

void Coordinator::on_call(ConnectionId caller, std::string host, std::string dialled) {
  open_calls_[caller] = {std::move(host), std::move(dialled)};
}

void Coordinator::on_request(ConnectionId caller, const WorkerRequest& request, Instant now) {
  open_calls_.at(caller).has_sent_command = true;
  if (request.command == Command::start) {
    admit(caller, request, now);
  } else {
    on_command(caller, request, now);
  }
  judge(now);
}

void Coordinator::on_hangup(ConnectionId caller, Instant now) {
  if (const auto call = open_calls_.extract(caller); call && !call.mapped().has_sent_command && has_group()) {
    for (Worker& member : members_) member.was_cut_off = member.was_cut_off || member.who.host == call.mapped().host;
  }
  Worker* member = find_member(caller);
  if (member != nullptr && phase_ == Phase::gathering) {
    withdraw(caller);
  } else if (member != nullptr && member->state == WorkerState::linking) {
    member->state = WorkerState::running;  // It closes this connection once its links are up.
  }
  judge(now);
}

void Coordinator::on_tick(Instant now) {
  judge(now);
  judge_silence(now);
  if (has_ended() || !deadline_ || now < *deadline_) return;
  if (has_group()) {
    fail_attempt(explain_deadline(), now);
  } else {
    fail_job(failure_.value_or(explain_deadline()));
  }
}

void Coordinator::cancel(const Failure& cancellation) {
  if (!has_ended()) fail_job(failure_.value_or(cancellation));
}

std::vector<Action> Coordinator::take_actions() { return std::exchange(actions_, {}); }

JobStatus Coordinator::status(Instant now) const {
  JobStatus status{.phase = phase_,
                   .expected = config_.workers,
                   .generation = generation_,
                   .attempt = config_.first_attempt + attempt_,
                   .uptime = now - started_,
                   .missing = attendance().missing(),
                   .ended_generations = ended_generations_,
                   .failure = failure_,
                   .job_name = config_.job_name};
  for (const Worker& member : members_) status.workers.push_back({.who = member.who, .state = member.state});
  std::ranges::stable_sort(status.workers, [](const WorkerStatus& left, const WorkerStatus& right) {
    return !left.who.rank && natural_less(left.who.task_id, right.who.task_id);
  });
  return status;
}

bool Coordinator::has_survivors() const {
  return !config_.end_workers && std::ranges::any_of(members_, [this](const Worker& member) {
    return member.state == WorkerState::interrupted || open_calls_.contains(member.shutdown_connection);
  });
}

void Coordinator::admit(ConnectionId caller, const WorkerRequest& start, Instant now) {
  const WorkerId who{.task_id = start.task_id, .host = open_calls_.at(caller).host};
  if (const std::optional<std::string_view> why = objection_to(who)) {
    config_.log.write(std::exchange(has_refused_, true) ? LogLevel::debug : LogLevel::warning,
                      fmt::format("refused {}: {}", describe(who), *why));
    ++refusals_;
    dismiss(caller);
    return;
  }
  // The protocol numbers no attempts. A start during a round is all that tells of a retried Spark stage.
  if (has_group()) fail_attempt({ErrorCode::cancelled, describe(who) + " started a new attempt"}, now);
  if (phase_ == Phase::retrying) {
    phase_ = Phase::gathering;
    ++attempt_;
    std::ranges::copy_if(members_, std::back_inserter(predecessors_), [this](const Worker& member) {
      return member.state == WorkerState::interrupted && member.watch_problem.empty() && !config_.end_workers;
    });
    members_.clear();
    first_leave_.reset();
    failure_.reset();
    deadline_.reset();
  }
  if (!deadline_) deadline_ = now + config_.join_timeout;
  if (!is_loopback(who.host)) outward_host_ = open_calls_.at(caller).dialled;
  members_.push_back({.caller = caller, .who = who, .port = start.port, .error_port = start.error_port});
  actions_.emplace_back(Reply{caller, world_size_frame(config_.workers)});
  actions_.emplace_back(WatchErrorPort{caller, {who.host, start.error_port}});
  if (std::ssize(members_) == config_.workers) form_group(now);
}

std::optional<std::string_view> Coordinator::objection_to(const WorkerId& newcomer) {
  if (has_ended()) return "the job has ended";
  if (has_group() && !may_retry()) return "the group is full; if this is a retry, raise max_attempts";
  // XGBoost lets workers share an id, but our launchers give each its own.
  const bool has_own_id = !launchers_.empty() && !newcomer.task_id.empty();
  if (phase_ == Phase::gathering && has_own_id && find_task(newcomer.task_id) != nullptr) {
    return "its task id belongs to a live worker; check that no node was started twice";
  }
  return {};
}

void Coordinator::form_group(Instant now) {
  // Bytes are compared, so "10" comes before "2". Any other order than XGBoost's own would change the model.
  std::ranges::stable_sort(members_, {}, [this](const Worker& member) {
    return std::tuple<std::string_view, std::string_view>(
        config_.sort_by == SortBy::host ? std::string_view(member.who.host) : "", member.who.task_id);
  });
  for (int rank = 0; Worker & member : members_) {
    member.who.rank = rank++;
    member.state = WorkerState::linking;
    const int next_rank = rank % config_.workers;
    const Worker& next = members_[static_cast<std::size_t>(next_rank)];
    actions_.emplace_back(Reply{member.caller, next_worker_frame({reachable_host(next), next.port}, next_rank)});
  }
  phase_ = Phase::linking;
  ++generation_;
  launchers_.on_group_formed();
  last_heard_ = now;
  deadline_ = now + config_.join_timeout;
  config_.log.info(fmt::format("all {} XGBoost workers have their ranks", config_.workers));
}

// Workers pass their neighbours' addresses on to all the others, so loopback will not do even for a neighbour.
const std::string& Coordinator::reachable_host(const Worker& member) const {
  return is_loopback(member.who.host) && !outward_host_.empty() ? outward_host_ : member.who.host;
}

void Coordinator::on_command(ConnectionId caller, const WorkerRequest& request, Instant now) {
  const auto fits = [&, host = open_calls_.at(caller).host](const Worker& member) {
    return member.who.rank == request.rank && member.who.task_id == request.task_id && member.who.host == host;
  };
  const auto sender = std::ranges::find_if(members_, fits);
  // A command does not say which attempt it belongs to.
  const auto predecessor = std::ranges::find_if(predecessors_, fits);
  const bool is_doubtful = predecessor != predecessors_.end() && request.command == Command::shutdown;
  if (is_doubtful) predecessors_.erase(predecessor);
  // A worker that is still linking cannot shut down, so that would be its predecessor of an earlier attempt.
  const bool is_stale = sender != members_.end() && attempt_ > 0 && sender->state == WorkerState::linking;
  if (sender == members_.end() || is_stale || request.world_size != config_.workers) {
    return dismiss(caller);
  }
  last_heard_ = now;
  if (is_doubtful) {
    sender->may_have_left = true;
  } else if (request.command == Command::shutdown) {
    if (sender->state == WorkerState::lost) return;
    sender->state = WorkerState::left;
    sender->shutdown_connection = caller;
    if (!first_leave_) first_leave_ = now;
    if (phase_ == Phase::running && !deadline_) deadline_ = now + config_.join_timeout;
  } else {
    dismiss(caller);
    const std::string text = printable_lines(request.message);
    if (request.command == Command::print) {
      actions_.emplace_back(Print{fmt::format("[{}] {}", request.rank, text)});
    } else if (has_group()) {
      fail_attempt(blame(ErrorCode::aborted, sender->who, "reported an error: " + text), now);
    }
  }
}

void Coordinator::withdraw(ConnectionId worker) {
  const auto member = std::ranges::find(members_, worker, &Worker::caller);
  config_.log.info(describe(member->who) + " went away before the group had formed; its place is open");
  members_.erase(member);
  dismiss(worker);
  actions_.emplace_back(ReleaseErrorPort{worker});
}

Failure Coordinator::explain_deadline() const {
  const std::string limit = describe(config_.join_timeout);
  const WorkerState late = phase_ == Phase::linking ? WorkerState::linking : WorkerState::running;
  if (const auto member = std::ranges::find(members_, late, &Worker::state); member != members_.end()) {
    return blame(
        ErrorCode::timeout, member->who,
        late == WorkerState::linking
            ? fmt::format("did not connect to its peers within {}; check that workers can reach each other", limit)
            : fmt::format("did not finalize within {} of the first worker; if it is only slow, raise join_timeout",
                          limit));
  }
  return attendance().timed_out(
      config_.join_timeout, "check that all were started and were given the tracker's address, or raise join_timeout");
}

void Coordinator::fail_attempt(const Failure& cause, Instant now) {
  if (!may_retry()) {
    fail_job(cause);
    return;
  }
  interrupt_members(cause);
  for (const ConnectionId caller : launchers_.forget_those_of_group()) tell(caller, verdict_for_launchers());
  phase_ = Phase::retrying;
  deadline_ = now + config_.rejoin_timeout;
  config_.log.warning(fmt::format("attempt {} has ended, and another may follow: {}", attempt_, cause.message));
}

void Coordinator::fail_job(const Failure& cause) {
  if (phase_ != Phase::retrying) interrupt_members(cause);
  phase_ = Phase::failed;
  for (const ConnectionId caller : launchers_.callers()) tell(caller, verdict_for_launchers());
  actions_.emplace_back(Verdict{cause});
}

void Coordinator::interrupt_members(const Failure& cause) {
  failure_ = cause;
  exits_.clear();
  if (has_group()) ended_generations_.push_back({generation_, cause});
  if (ended_generations_.size() > remembered_generations) ended_generations_.erase(ended_generations_.begin());
  for (Worker& member : members_) {
    dismiss(member.caller);
    if (!member.is_active()) continue;
    member.state = WorkerState::interrupted;
    if (config_.end_workers) actions_.emplace_back(ReleaseErrorPort{member.caller, exit_signal});
  }
}

void Coordinator::dismiss(ConnectionId caller) {
  if (open_calls_.erase(caller) != 0) actions_.emplace_back(Dismiss{caller});
}

Coordinator::Worker* Coordinator::find_member(ConnectionId caller) {
  const auto member = std::ranges::find(members_, caller, &Worker::caller);
  return member == members_.end() ? nullptr : &*member;
}

Coordinator::Worker* Coordinator::find_task(std::string_view task_id) {
  const auto member = std::ranges::find(members_, task_id, [](const Worker& one) -> auto& { return one.who.task_id; });
  return member == members_.end() ? nullptr : &*member;
}

std::ptrdiff_t Coordinator::count(WorkerState state) const {
  return std::ranges::count(members_, state, &Worker::state);
}

Attendance Coordinator::attendance() const {
  Attendance attendance(config_.workers, Attendance::By::task);
  // Stock workers need have no task ids, so until one has come we cannot say which are missing.
  if (members_.empty()) attendance.add({}, false);
  for (const Worker& member : members_) attendance.add(member.who);
  return attendance;
}

}  // namespace rallypoint::detail::xgboost
