#include "tracker/core/generation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/base/limits.hpp"
#include "common/device/device_mismatch.hpp"

namespace rallypoint::detail {
namespace {

using SymptomKind = wire::Symptom::Kind;

constexpr std::chrono::milliseconds device_check_period{500};
constexpr std::chrono::milliseconds shortest_probe_interval{20};

bool has_more_for(const Member& sender, int receiver, std::uint64_t received) {
  const LinkTraffic* link = sender.activity.link_to(receiver);
  return link != nullptr && link->has_more_than(received);
}

Topology topology_of(const std::vector<Member*>& group) {
  std::vector<RankLocation> locations;
  locations.reserve(group.size());
  for (const Member* member : group) {
    const wire::Join& join = member->join;
    locations.push_back({.host_id = join.host_id,
                         .cpus = join.cpus,
                         .allows_shared_memory = join.shared_memory,
                         .first_cpu = join.first_cpu});
  }
  return Topology(locations);
}

}  // namespace

Generation::Generation(int number, std::vector<Member*> group, Duration heartbeat_timeout, action::Outbox& out)
    : number_(number),
      group_(std::move(group)),
      heartbeat_timeout_(heartbeat_timeout),
      out_(out),
      topology_(topology_of(group_)) {
  for (Member* member : group_) {
    member->state = WorkerState::running;
    member->stalled = false;
    member->activity = {};
  }
}

void Generation::assign(int restarts, bool checkpointed) {
  for (Member* member : group_) member->state = WorkerState::linking;
  common_assignment_ = {.generation = number_, .restarts = restarts, .checkpointed = checkpointed};
  if (group_.size() <= limits::contacts_in_frame) {
    for (const Member* member : group_) common_assignment_.contacts.push_back(member->contact());
  }
  started_ = false;
  for (const Member* member : group_) send_assignment(*member);
}

void Generation::send_assignment(const Member& member) {
  wire::Assignment assignment = common_assignment_;
  assignment.placement = topology_.placement(*member.rank);
  assignment.local_rank = *member.local_rank;
  assignment.first_host = member.first_host;
  for (const int peer : topology_.peers(*member.rank))
    assignment.peers.push_back({at(peer).who(), at(peer).join.address});
  out_.send(member.connection, std::move(assignment));
}

void Generation::remind(const Member& member) {
  if (member.state == WorkerState::linking) send_assignment(member);
  if (started_) out_.send(member.connection, wire::Start{number_});
  if (inquiry_) out_.send(member.connection, wire::Probe{inquiry_->probe()});
}

void Generation::on(Member& member, const wire::Linked& /*linked*/, Instant /*now*/) {
  if (member.state != WorkerState::linking) return;
  member.state = WorkerState::running;
  if (++linked_ < size()) return;
  started_ = true;
  for (const Member* each : group_) out_.send(each->connection, wire::Start{number_});
}

void Generation::on(Member& member, const wire::Heartbeat& heartbeat, Instant now) {
  observe(member, heartbeat.activity, now);
  member.stalled = heartbeat.stalled;
  if (inquiry_ && heartbeat.probe >= inquiry_->probe()) inquiry_->note_answer(*member.rank, now);
  conclude_if_ready(now);
}

void Generation::on(Member& member, const wire::Symptom& symptom, Instant now) {
  if (symptom.peer < 0 || symptom.peer >= size()) return;
  observe(member, symptom.activity, now);
  if (symptom.kind == SymptomKind::link_broken) note_closed(symptom.peer);
  inquire(*member.rank, symptom, now);
  conclude_if_ready(now);
}

void Generation::on(Member& member, const wire::Offer& offer, Instant now) {
  observe(member, offer.activity, now);
  const std::uint64_t call = offer.activity.calls_entered();
  // It offers again if the answer was lost with its connection.
  if (call == last_relayed_.call) out_.send(member.connection, last_relayed_);
  if (call <= last_relayed_.call) return;
  offers_[*member.rank] = offer.offer;
  if (inquiry_ || offers_.size() < group_.size()) return;
  std::vector<DeviceOffer> offers;
  std::vector<WorkerId> ranks;
  for (auto& [rank, each] : std::exchange(offers_, {})) {
    offers.push_back(std::move(each));
    ranks.push_back(at(rank).who());
  }
  failure_ = compare_offers(offers, ranks);
  if (failure_) return;
  last_relayed_ = {number_, call, offers.front().nccl_id};
  for (const Member* each : group_) out_.send(each->connection, last_relayed_);
}

void Generation::on(Member& member, const wire::Finish& finish, Instant now) {
  observe(member, finish.activity, now);
  // No link carries this call, so nobody else compares what the ranks claim in it.
  if (finished_.insert(*member.rank).second && finished_.size() == group_.size() && !failure_) {
    failure_ = find_mismatch(snapshots());
  }
}

void Generation::on(Member& member, const wire::Lookup& lookup, Instant /*now*/) {
  wire::Directory directory{.generation = number_};
  for (const int rank : lookup.ranks) {
    if (directory.contacts.size() == limits::contacts_in_frame) break;
    if (rank >= 0 && rank < size()) directory.contacts.push_back(at(rank).contact());
  }
  out_.send(member.connection, std::move(directory));
}

void Generation::on(Member& member, const wire::Leave& leave, Instant now) {
  member.state = WorkerState::left;
  ++left_;
  const std::uint64_t calls = leave.activity.calls_entered();
  calls_of_first_to_leave_ = std::min(calls, calls_of_first_to_leave_.value_or(calls));
  observe(member, leave.activity, now);
  if (inquiry_) inquiry_->note_answer(*member.rank, now);
  conclude_if_ready(now);
}

void Generation::on_left_unseen(Member& member, Instant now) {
  member.state = WorkerState::left;
  ++left_;
  left_unseen_.insert(*member.rank);
  if (inquiry_) inquiry_->note_answer(*member.rank, now);
  conclude_if_ready(now);
}

void Generation::on_tick(Instant now) {
  look_for_silent_links(now);
  compare_device_calls(now);
  conclude_if_ready(now);
}

bool Generation::all_wait_in_finish() const {
  // A death can still be recovered from before the commit, and not after.
  const auto is_connected = [](const Member* member) { return member->connection != 0; };
  return !failure_ && !inquiry_ && finished_.size() == group_.size() && std::ranges::all_of(group_, is_connected);
}

void Generation::observe(Member& member, const Activity& activity, Instant now) {
  if (activity.calls_entered() != member.activity.calls_entered()) member.call_start = now;
  member.activity = activity;
  member.activity_time = now;
  for (const LinkTraffic& link : activity.links) {
    if (link.closed) note_closed(link.peer);
  }
  member.stalled = member.stalled && (activity.in_call || activity.device.is_waiting());
  if (activity.calls_entered() > newest_call_.number) newest_call_ = activity.recent.back();

  const bool differs = newest_call_.number > 0 && activity.calls_entered() == newest_call_.number &&
                       !agree(activity.recent.back(), newest_call_);
  const bool one_left_early = calls_of_first_to_leave_.value_or(newest_call_.number) < newest_call_.number;
  if (differs || one_left_early) inquire(*member.rank, {.kind = SymptomKind::disagreement}, now);
}

void Generation::note_closed(int rank) {
  if (rank >= 0 && rank < size() && seen_closed_.insert(rank).second) newly_closed_.push_back(&at(rank));
}

void Generation::ask_peers_about(const Member& member, Instant now) {
  if (!started_) return;
  // When many are away, the answers must not crowd out their return.
  const Duration rest = shortest_probe_interval + (now - member.disconnection->since) / 4;
  for (const int rank : topology_.peers(*member.rank)) {
    Member& peer = at(rank);
    if (peer.last_asked && now - *peer.last_asked < rest) continue;
    peer.last_asked = now;
    out_.send(peer.connection, wire::Probe{out_.next_probe()});
  }
}

bool Generation::has_peer_to_ask_about(const Member& member) const {
  const auto can_answer = [this](int peer) { return at(peer).is_present() && at(peer).connection != 0; };
  return started_ && std::ranges::any_of(topology_.peers(*member.rank), can_answer);
}

void Generation::inquire(int reporter, wire::Symptom symptom, Instant now) {
  if (inquiry_) return;
  inquiry_.emplace(group_, reporter, std::move(symptom), out_.next_probe(), heartbeat_timeout_, now);
  for (const int rank : inquiry_->unanswered()) out_.send(at(rank).connection, wire::Probe{inquiry_->probe()});
}

void Generation::conclude_if_ready(Instant now) {
  if (failure_ || !inquiry_ || !inquiry_->is_due(now)) return;
  if (const std::optional<Inquiry::Finding> finding = inquiry_->conclude(snapshots(), now)) {
    failure_ = finding->cause;
    recoverable_ = finding->recoverable;
  }
}

// NCCL compares nothing, so ranks in different device calls just wait. So do ranks behind a long kernel.
void Generation::compare_device_calls(Instant now) {
  if (failure_ || now < next_device_check_) return;
  next_device_check_ = now + device_check_period;
  const auto waits = [](const Member* member) { return member->stalled && member->activity.device.is_waiting(); };
  if (std::ranges::none_of(group_, waits)) return;
  failure_ = find_device_mismatch(snapshots());
  // The answers must be here by the next check: a rank to which NCCL has reported an error waits for little longer.
  const wire::Probe probe{out_.next_probe()};
  for (const Member* member : group_) {
    if (!waits(member)) out_.send(member->connection, probe);
  }
}

// Neither end can tell a dead link from a busy peer. Together their counters can: one has sent what the other awaits.
void Generation::look_for_silent_links(Instant now) {
  std::map<std::pair<int, int>, UndeliveredBytes> undelivered;
  for (const Member* receiver : group_) {
    if (!receiver->stalled) continue;
    for (const LinkTraffic& link : receiver->activity.links) {
      if (!link.awaited || link.peer < 0 || link.peer >= size()) continue;
      if (!has_more_for(at(link.peer), *receiver->rank, link.received)) continue;
      const std::pair ends(*receiver->rank, link.peer);
      const auto known = undelivered_.find(ends);
      const bool is_old = known != undelivered_.end() && known->second.received == link.received;
      const UndeliveredBytes& pending = undelivered[ends] =
          is_old ? known->second : UndeliveredBytes{link.received, now};
      if (receiver->activity_time - pending.since >= heartbeat_timeout_) {
        inquire(ends.first,
                {.peer = link.peer, .detail = "nothing sent has arrived for " + describe(heartbeat_timeout_)}, now);
      } else if (now - pending.since >= heartbeat_timeout_) {
        out_.send(receiver->connection, wire::Probe{out_.next_probe()});
      }
    }
  }
  undelivered_ = std::move(undelivered);
}

std::vector<int> Generation::awaited() const {
  // Without a stall, call numbers differ only because heartbeats come at different times.
  const bool someone_waits = std::ranges::any_of(group_, [&](const Member* member) {
    return member->stalled && member->activity.calls_entered() == newest_call_.number;
  });
  std::vector<int> ranks;
  for (const Member* member : group_) {
    if (someone_waits && member->activity.calls_entered() < newest_call_.number) ranks.push_back(*member->rank);
  }
  return ranks;
}

std::vector<RankSnapshot> Generation::snapshots() const {
  std::vector<RankSnapshot> ranks;
  ranks.reserve(group_.size());
  for (const Member* member : group_) {
    const bool has_left = member->state == WorkerState::left && !left_unseen_.contains(*member->rank);
    ranks.push_back({member->who(), member->activity, has_left});
  }
  return ranks;
}

}  // namespace rallypoint::detail
