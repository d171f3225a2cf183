#include "tests/sim/cluster.hpp"

#include <fmt/core.h>

#include "common/base/overloaded.hpp"

namespace rallypoint::sim {

Cluster::Cluster(TrackerConfig config, std::uint64_t seed) : dice(seed), config_(std::move(config)) {
  config_.token = job_token;
  start_tracker(false);
}

void Cluster::start_tracker(bool resume) {
  config_.resume = resume;
  verdict.reset();
  tracker_.emplace(config_, "");
}

void Cluster::kill_tracker() {
  tracker_.reset();
  for (const auto& [id, cable] : std::exchange(cables_, {})) cable->to_worker.push(arrival(), {});
}

Process& Cluster::start(Program program) {
  const WorkerConfig config{.tracker = {"tracker", 1},
                            .token = program.token,
                            .task_ids = {{program.task_id, "task_id"}},
                            .attempt = program.attempt,
                            .timeout = call_timeout,
                            .join_timeout = 2 * config_.join_timeout};
  const std::string host = program.host.empty() ? fmt::format("host{}", dice.below(3)) : program.host;
  const wire::Join self{
      .instance = std::to_string(processes.size()), .host = host, .host_id = host, .address = host + ":1"};
  Process& process = processes.emplace_back();
  process.program = std::move(program);
  process.session.emplace(config, self, [&process] { return process.activity; }, process.clock);
  return process;
}

void Cluster::kill(Process& process) {
  process.has_exited = true;
  hang_up(process.cable);
  hang_up(process.parked);
  close_links(process);
}

void Cluster::isolate(Process& process) {
  process.is_isolated = true;
  for (const auto& cable : {process.cable, process.parked}) {
    if (cable) cable->is_cut = true;
  }
}

Process* Cluster::break_a_link(const Process& process, bool silently) {
  if (process.activity.links.empty()) return nullptr;
  const int peer = process.activity.links.front().peer;
  Group& group = group_of(process);
  if (!group.members.contains(peer)) return nullptr;
  group.broken_links_are_silent[std::minmax(process.rank, peer)] = silently;
  return group.members[peer];
}

void Cluster::send_junk(const wire::Message& message) {
  const ConnectionId id = next_id_++;
  cables_[id] = std::make_shared<Cable>(Cable{id});
  cables_[id]->to_tracker.push(arrival(), message);
}

void Cluster::advance(Duration duration) {
  for (const Instant end = now_ + duration; now_ < end;) {
    now_ += step_time;
    if (tracker_ && !is_tracker_frozen) step_tracker();
    for (Process& process : processes) {
      if (!process.has_exited && !process.is_frozen) step_process(process);
    }
  }
}

void Cluster::step_tracker() {
  tracker_clock_ += step_time;
  std::erase_if(cables_, [&](const auto& entry) {
    Cable& cable = *entry.second;
    while (const auto packet = cable.is_cut ? std::nullopt : cable.to_tracker.pop(now_)) {
      if (!packet->message) tracker_->on_closed(cable.id, "closed", tracker_clock_);
      if (packet->message && !cable.is_dismissed) tracker_->on_message(cable.id, *packet->message, tracker_clock_);
      obey_orders();
      if (!packet->message) return true;
    }
    return false;
  });
  if (tracker_clock_ < next_tick_) return;
  next_tick_ = tracker_clock_ + Coordinator::tick_period;
  tracker_->on_tick(tracker_clock_);
  obey_orders();
}

void Cluster::obey_orders() {
  for (order::Any& each : tracker_->take_orders()) {
    std::visit(Overloaded{
                   [&](order::Send& send) {
                     if (cables_.contains(send.to))
                       cables_[send.to]->to_worker.push(arrival(), std::move(send.message));
                   },
                   [&](order::Dismiss& dismiss) {
                     if (!cables_.contains(dismiss.id)) return;
                     cables_[dismiss.id]->is_dismissed = true;
                     cables_[dismiss.id]->to_worker.push(arrival(), {});
                   },
                   [&](order::Log& log) { transcript += describe(now_.time_since_epoch()) + ": " + log.text + '\n'; },
                   [&](order::Verdict& decision) {
                     if (verdict) violations.emplace_back("the tracker gave two verdicts");
                     verdict.emplace(decision.failure);
                   },
                   [](auto& /*no effect here*/) {},
               },
               each);
  }
}

void Cluster::step_process(Process& process) {
  process.clock += step_time;
  if (const auto cable = process.parked) receive(process, cable);
  if (const auto cable = process.cable) receive(process, cable);
  if (process.clock >= process.session->next_deadline()) process.session->on_tick(process.clock);
  run_errands(process);
  run_program(process);
  run_errands(process);
}

void Cluster::receive(Process& process, const std::shared_ptr<Cable>& cable) {
  while (const auto packet = cable->is_cut ? std::nullopt : cable->to_worker.pop(now_)) {
    const wire::Message* message = packet->message ? &*packet->message : nullptr;
    if (cable == process.parked) {
      if (const auto* failed = std::get_if<wire::Failed>(message)) process.session->on_verdict(*failed);
    } else if (cable == process.cable && message == nullptr) {
      hang_up(process.cable);
      process.session->on_disconnected("closed", process.clock);
    } else if (cable == process.cable) {
      process.session->on_message(*message, process.clock);
      if (std::holds_alternative<wire::Welcome>(*message)) hang_up(process.parked);
    }
    run_errands(process);
  }
}

void Cluster::run_errands(Process& process) {
  const auto dial = [&] {
    if (process.cable) {
      hang_up(process.parked);
      process.parked = std::move(process.cable);
    }
    if (!tracker_ || process.is_isolated) return process.session->on_disconnected("refused", process.clock);
    process.cable = cables_[next_id_] = std::make_shared<Cable>(Cable{next_id_});
    ++next_id_;
    process.session->on_connected(process.clock);
  };
  for (auto errands = process.session->take_errands(); !errands.empty(); errands = process.session->take_errands()) {
    for (errand::Any& each : errands) {
      std::visit(Overloaded{
                     [&](errand::Dial&) { dial(); },
                     [&](errand::HangUp&) { hang_up(process.cable); },
                     [&](errand::Send& send) {
                       if (process.cable) process.cable->to_tracker.push(arrival(), std::move(send.message));
                     },
                     [&](errand::SendAnyway& send) {
                       const auto& cable = process.parked ? process.parked : process.cable;
                       if (cable) cable->to_tracker.push(arrival(), std::move(send.message));
                     },
                     [&](errand::LinkUp& link_up) { enter_group(process, link_up.assignment); },
                     [](auto& /*no effect here*/) {},
                 },
                 each);
    }
  }
}

void Cluster::hang_up(std::shared_ptr<Cable>& cable) {
  if (cable) std::exchange(cable, {})->to_tracker.push(arrival(), {});
}

void Cluster::enter_group(Process& process, const wire::Assignment& assignment) {
  close_links(process);
  process.generation = assignment.generation;
  process.rank = assignment.placement.rank;
  process.has_linked = false;
  process.call_start = process.clock;
  process.activity = {};
  for (const wire::Peer& peer : assignment.peers) process.activity.links.push_back({.peer = *peer.who.rank});

  Group& group = group_of(process);
  Process*& holder = group.members[process.rank];
  // A tracker that died while assigning may have used the number too. That is harmless until a group runs on it.
  if (holder != nullptr && holder->generation == process.generation && !group.calls.empty()) {
    violations.push_back(fmt::format("two workers are rank {} of generation {}", process.rank, process.generation));
  }
  holder = &process;
  group.closed.erase(process.rank);
  group.restored_step = std::max(group.restored_step, process.step);
}

void Cluster::close_links(Process& process) {
  if (process.generation < 0) return;
  const std::size_t completed = process.activity.calls_entered() - (process.activity.in_call ? 1 : 0);
  group_of(process).closed.try_emplace(process.rank, completed);
}

}  // namespace rallypoint::sim
