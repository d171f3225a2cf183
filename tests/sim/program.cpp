#include <fmt/core.h>

#include <algorithm>

#include "tests/sim/cluster.hpp"

namespace rallypoint::sim {

using Stage = Session::Stage;
using TroubleKind = wire::Trouble::Kind;

void Cluster::run_program(Process& process) {
  Session& session = *process.session;
  if (session.stage() == Stage::left) {
    process.error = session.failure();
    process.has_succeeded = !process.error;
    run_errands(process);
    return kill(process);
  }
  if (process.is_leaving) return;
  if (session.stage() == Stage::linking) return link_up(process);
  if (session.stage() == Stage::joining || (process.clock < process.busy_until && !process.activity.in_call)) return;
  if (session.can_rejoin()) {
    if (!process.rejoins_at) process.rejoins_at = process.clock + process.program.time_to_rejoin;
    if (process.clock < *process.rejoins_at) return;
    process.rejoins_at.reset();
    close_links(process);
    process.activity = {};
    return session.rejoin(process.clock);
  }
  const bool is_done = config_.recovers() ? session.has_finished() : process.step == process.program.steps;
  if (session.failure() || is_done) {
    process.is_leaving = true;
    return session.leave(process.clock);
  }
  if (process.activity.in_call) return continue_call(process);
  start_call(process);
}

bool Cluster::can_talk(const Process& one, const Process& other) {
  return !one.is_isolated && !other.is_isolated &&
         !group_of(one).broken_links_are_silent.contains(std::minmax(one.rank, other.rank));
}

void Cluster::link_up(Process& process) {
  if (process.has_linked || dice.one_in(2)) return;
  Group& group = group_of(process);
  for (const LinkTraffic& link : process.activity.links) {
    const Process* peer = group.members.contains(link.peer) ? group.members[link.peer] : nullptr;
    const bool is_gone = group.closed.contains(link.peer);
    if (peer != nullptr && !is_gone && !peer->is_frozen && can_talk(process, *peer)) continue;
    const bool has_given_up = is_gone || process.clock - process.call_start > config_.heartbeat_timeout;
    if (has_given_up && link.peer < process.rank)
      complain(process, {.kind = TroubleKind::unreachable, .peer = link.peer});
    return;
  }
  process.has_linked = true;
  process.session->on_linked(process.generation);
}

void Cluster::start_call(Process& process) {
  Group& group = group_of(process);
  std::vector<Call>& calls = group.calls[process.rank];
  const bool restores = config_.recovers() && calls.empty();
  for (auto& [key, older] : groups_) {
    if (&older == &group) break;
    if (key.first == process.program.attempt && !older.superseded) older.superseded = now_;
  }

  const Program& program = process.program;
  if (!restores && process.step == program.hangs_at && !process.session->failure()) return;
  if (!restores && process.step == program.aborts_at) {
    return process.session->abort(blame(ErrorCode::aborted, process.session->who(), "aborted"), process.clock);
  }
  const Call work{.kind = process.step >= program.steps ? CallKind::finish : CallKind::allreduce,
                  .count = process.step == program.makes_odd_call_at ? 2U : 1U};
  calls.push_back(restores ? Call{.kind = CallKind::broadcast} : work);
  calls.back().number = calls.size();
  group.first_entered.try_emplace(calls.size(), now_);
  process.activity.recent = {calls.back()};
  process.activity.in_call = true;
  process.call_start = process.clock;
  process.is_stalled = false;
  if (calls.back().kind == CallKind::finish) return process.session->finish(process.clock);
  for (LinkTraffic& link : process.activity.links) ++link.sent;
}

void Cluster::continue_call(Process& process) {
  const Call call = process.activity.recent.back();
  Group& group = group_of(process);
  bool is_complete = call.kind != CallKind::finish;
  if (is_complete) {
    for (LinkTraffic& link : process.activity.links) is_complete = exchange(process, link) && is_complete;
    for (int rank = 0; is_complete && rank < process.session->assignment().placement.world_size; ++rank) {
      const std::vector<Call>& theirs = group.calls[rank];
      is_complete = theirs.size() >= call.number && theirs[call.number - 1] == call;
    }
  }
  if (is_complete) return complete_call(process);

  const Duration waited = process.clock - process.call_start;
  if (waited >= 250ms && !std::exchange(process.is_stalled, true)) process.session->set_stalled(true);
  if (waited >= call_timeout) complain(process, {.kind = TroubleKind::call_timeout, .limit = call_timeout});
}

bool Cluster::exchange(Process& process, LinkTraffic& link) {
  const Call& call = process.activity.recent.back();
  Group& group = group_of(process);
  const std::vector<Call>& theirs = group.calls[link.peer];
  const auto broken = group.broken_links_are_silent.find(std::minmax(process.rank, link.peer));
  const bool is_open = can_talk(process, *group.members.at(link.peer));
  const bool was_reset = broken != group.broken_links_are_silent.end() && !broken->second;
  const bool was_closed = is_open && group.closed.contains(link.peer) && group.closed[link.peer] < call.number;
  if (was_reset || was_closed) {
    complain(process, {.kind = TroubleKind::link_broken, .peer = link.peer, .detail = "closed"});
    return false;
  }
  if (is_open && link.received < call.number && theirs.size() >= call.number &&
      theirs[call.number - 1].kind != CallKind::finish) {
    ++link.received;
    if (theirs[call.number - 1] != call) complain(process, {.kind = TroubleKind::disagreement, .peer = link.peer});
  }
  link.awaited = link.received < call.number;
  return !link.awaited;
}

void Cluster::complete_call(Process& process) {
  const Group& group = group_of(process);
  if (group.superseded && group.first_entered.at(process.activity.calls_entered()) > *group.superseded) {
    violations.push_back(fmt::format("generation {} is still computing beside a newer one", process.generation));
  }
  process.activity.in_call = false;
  if (process.is_stalled) process.session->set_stalled(false);
  if (process.activity.recent.back().kind == CallKind::broadcast) return complete_restore(process);
  ++process.step;
  if (config_.recovers()) process.session->note_checkpoint();
  process.busy_until = process.clock + dice.up_to(dice.one_in(4) ? 600ms : 60ms);
}

void Cluster::complete_restore(Process& process) {
  process.step = group_of(process).restored_step;
  process.busy_until = process.clock + process.program.loading_time;
  if (process.step > 0) return process.session->note_checkpoint();
  if (process.session->assignment().checkpointed) {
    process.session->abort({ErrorCode::state_lost, "every holder is gone"}, process.clock);
  }
}

void Cluster::complain(Process& process, const wire::Trouble& trouble) {
  process.session->complain(trouble, process.session->guess_at(trouble), process.clock);
}

}  // namespace rallypoint::sim
