#include "worker/control/peer_connector.hpp"

#include <algorithm>

namespace rallypoint::detail {
namespace {

constexpr std::size_t most_pending_at_a_worker = 256;

}  // namespace

PeerConnector::PeerConnector(EventLoop& loop, const Descriptor& listener, const std::string& token,
                             const wire::Welcome& welcome, const wire::Assignment& assignment, Logger log,
                             Handlers handlers)
    : loop_(loop),
      fresh_handshake_(token,
                       {.job = welcome.job, .generation = assignment.generation, .from = assignment.placement.rank}),
      attempts_(welcome.heartbeat_timeout, clock_.now()),
      handlers_(std::move(handlers)),
      missing_(assignment.peers.size()),
      connections_(loop, {&listener, 1}, most_pending_at_a_worker, log,
                   {[this](ConnectionId id, std::string_view bytes) { on_incoming(id, bytes); },
                    [this](ConnectionId id, const std::string& /*reason*/) { incoming_.erase(id); }}),
      accept_timer_(loop) {
  for (const wire::Peer& peer : assignment.peers) {
    const int rank = peer.who.rank.value_or(0);
    sockets_[rank];
    if (rank < assignment.placement.rank) dial(outgoing_.emplace_back(loop, rank, peer.address, attempts_));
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

void PeerConnector::dial(Outgoing& link) {
  try {
    link.dial.emplace(loop_, parse_address(link.address, "its address"), attempts_.attempt_time(),
                      [this, &link](Descriptor socket, const std::string& problem) {
                        if (!socket) return retry(link, problem);
                        start_handshake(link, std::move(socket));
                      });
  } catch (const Error& error) {
    retry(link, error.what());
  }
}

void PeerConnector::start_handshake(Outgoing& link, Descriptor socket) {
  const auto on_data = [this, &link](std::string_view bytes) {
    try {
      link.stream->take(bytes, *link.connection);
    } catch (const Error& error) {
      return retry(link, error.what());
    }
    if (!link.stream->handshake.proven_peer()) return;
    link.timer.cancel();
    add(link.peer, link.connection->release());
  };
  link.stream = PeerStream{fresh_handshake_};
  link.connection.emplace(loop_, std::move(socket),
                          Connection::Handlers{on_data, [this, &link](const std::string& why) { retry(link, why); }});
  link.connection->send(wire::encode(link.stream->handshake.dial(link.peer)));
  link.timer.after(attempts_.attempt_time(), [this, &link] { retry(link, "no answer to the handshake"); });
}

void PeerConnector::retry(Outgoing& link, const std::string& problem) {
  link.connection.reset();
  link.timer.cancel();
  if (const std::optional<Duration> rest = link.attempts.on_failure(clock_.now())) {
    return link.timer.after(*rest, [this, &link] { dial(link); });
  }
  handlers_.on_symptom({.kind = wire::Symptom::Kind::unreachable, .peer = link.peer, .detail = problem});
}

void PeerConnector::on_incoming(ConnectionId id, std::string_view bytes) {
  try {
    PeerStream& stream = incoming_.try_emplace(id, PeerStream{fresh_handshake_}).first->second;
    stream.take(bytes, *connections_.find(id));
    const std::optional<int> peer = stream.handshake.proven_peer();
    if (!peer) return;
    add(*peer, connections_.release(id));
  } catch (const Error&) {
    connections_.close(id);
  }
  incoming_.erase(id);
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
