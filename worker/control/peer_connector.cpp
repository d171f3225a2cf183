#include "worker/control/peer_connector.hpp"

#include <algorithm>

namespace rallypoint::detail {
namespace {

constexpr std::size_t most_pending_at_a_worker = 256;

}  // namespace

PeerConnector::PeerConnector(EventLoop& loop, const Descriptor& listener, const std::string& token,
                             const wire::Welcome& welcome, const wire::Assignment& assignment, Logger log,
                             Handlers handlers)
    : fresh_handshake_(token,
                       {.job = welcome.job, .generation = assignment.generation, .from = assignment.placement.rank}),
      attempts_(welcome.heartbeat_timeout, clock_.now()),
      handlers_(std::move(handlers)),
      missing_(assignment.peers.size()),
      listener_(loop, {&listener, 1}, fresh_handshake_, most_pending_at_a_worker, log,
                [this](const wire::PeerHello& hello, Descriptor socket) { add(hello.from, std::move(socket)); }),
      accept_timer_(loop) {
  for (const wire::Peer& peer : assignment.peers) {
    const int rank = peer.who.rank.value_or(0);
    sockets_[rank];
    if (rank > assignment.placement.rank) continue;
    dials_.emplace_back(
        loop, fresh_handshake_, rank, peer.address, welcome.heartbeat_timeout,
        [this, rank](Descriptor socket, const std::string& problem) {
          if (socket) return add(rank, std::move(socket));
          handlers_.on_symptom({.kind = wire::Symptom::Kind::unreachable, .peer = rank, .detail = problem});
        });
  }
  clock_.will_look_within(attempts_.attempt_time());
  await_incoming();
  hand_over_if_complete();
}

// A dialler whose last message was lost believes itself linked, and only we can tell.
void PeerConnector::await_incoming() {
  if (!attempts_.has_waited_too_long(clock_.now())) {
    return accept_timer_.after(attempts_.attempt_time(), [this] { await_incoming(); });
  }
  const auto absent = std::ranges::find_if(sockets_, [](const auto& slot) { return !slot.second; });
  if (absent == sockets_.end()) return;
  handlers_.on_symptom({.peer = absent->first, .detail = "the handshake was never completed"});
}

void PeerConnector::add(int peer, Descriptor socket) {
  const auto slot = sockets_.find(peer);
  if (slot == sockets_.end() || slot->second) return;
  slot->second = std::move(socket);
  --missing_;
  hand_over_if_complete();
}

void PeerConnector::hand_over_if_complete() {
  if (missing_ > 0) return;
  std::vector<PeerSocket> links;
  for (auto& [peer, socket] : std::exchange(sockets_, {})) links.push_back({peer, std::move(socket)});
  handlers_.on_linked(std::move(links));
}

}  // namespace rallypoint::detail
