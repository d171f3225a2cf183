#include "worker/core/peer_monitor.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace rallypoint::detail {

PeerMonitor::PeerMonitor(const wire::Assignment& assignment, const wire::Welcome& welcome, action::WorkerList& actions)
    : generation_(assignment.generation),
      rank_(assignment.placement.rank),
      period_(welcome.heartbeat_period),
      timeout_(welcome.heartbeat_timeout),
      actions_(actions) {
  for (const wire::Peer& peer : assignment.peers) {
    if (peer.who.rank) peers_.push_back({peer.who});
  }
}

void PeerMonitor::set_active(bool active, Instant now) {
  if (active == is_active()) return;
  next_round_ = active ? now : never;
  for (Peer& peer : peers_) peer = {.who = peer.who, .last_heard = now};
}

void PeerMonitor::on_status(int rank, const wire::PeerStatus& status, const Activity& own, Instant now) {
  const auto peer = std::ranges::find(peers_, rank, [](const Peer& each) { return each.who.rank; });
  if (peer == peers_.end()) return;
  if (!status.is_answer) send_status(rank, own, true);
  peer->last_heard = now;
  const LinkTraffic* link = own.link_to(rank);
  if (link == nullptr || !link->awaited || !status.link.has_more_than(link->received)) {
    peer->owing_since = never;
  } else if (peer->owing_since == never || peer->received != link->received) {
    peer->owing_since = now;
    peer->received = link->received;
  }
}

std::optional<Failure> PeerMonitor::on_tick(const Activity& own, Instant now) {
  if (now < next_round_) return {};
  next_round_ = now + period_;
  for (const Peer& peer : peers_) {
    if (std::optional<Failure> failure = judge(peer, own, now)) return failure;
  }
  for (const Peer& peer : peers_) send_status(*peer.who.rank, own, false);
  return {};
}

std::optional<Failure> PeerMonitor::judge(const Peer& peer, const Activity& own, Instant now) const {
  // A peer that has closed its link may have left cleanly. The data plane can tell.
  const LinkTraffic* const link = own.link_to(*peer.who.rank);
  if (link != nullptr && link->closed) return {};
  if (now - peer.last_heard >= timeout_) {
    return blame(ErrorCode::peer_lost, peer.who,
                 fmt::format("has been silent for {}, and the tracker is gone too; check that process, its host and "
                             "its network",
                             describe(timeout_)));
  }
  if (peer.owing_since == never || peer.last_heard - peer.owing_since < timeout_) return {};
  return blame(
      ErrorCode::peer_lost, peer.who,
      fmt::format("and rank {} lost the link between them: {}; both are alive, so check the network between them",
                  rank_, describe_silence(link != nullptr ? *link : LinkTraffic{}, timeout_)),
      rank_);
}

void PeerMonitor::send_status(int rank, const Activity& own, bool is_answer) {
  if (cause_) {
    actions_.emplace_back(action::SendToPeer{rank, wire::Abort{generation_, *cause_}});
    return;
  }
  const LinkTraffic* link = own.link_to(rank);
  actions_.emplace_back(action::SendToPeer{rank, wire::PeerStatus{is_answer, link != nullptr ? *link : LinkTraffic{}}});
}

void PeerMonitor::fail(const Failure& cause, bool announce) {
  next_round_ = never;
  if (cause_) return;
  cause_ = cause;
  if (!announce) return;
  for (const Peer& peer : peers_) send_status(*peer.who.rank, {}, false);
}

}  // namespace rallypoint::detail
