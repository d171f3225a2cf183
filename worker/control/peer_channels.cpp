#include "worker/control/peer_channels.hpp"

#include <utility>

namespace rallypoint::detail {
namespace {

/// Beyond the peers themselves. Each takes one of the program's descriptors.
constexpr std::size_t most_pending_mid_job = 16;

}  // namespace

PeerChannels::PeerChannels(EventLoop& loop, const Descriptor& listener, const std::string& token,
                           const action::OpenToPeers& group, Logger log, OnMessage on_message)
    : loop_(loop),
      fresh_handshake_(token, {.job = group.welcome.job,
                               .generation = group.assignment.generation,
                               .from = group.assignment.placement.rank,
                               .is_control = true}),
      on_message_(std::move(on_message)),
      connections_(loop, {&listener, 1}, group.assignment.peers.size() + most_pending_mid_job, log,
                   {[this](ConnectionId id, std::string_view bytes) { on_incoming_data(id, bytes); },
                    [this](ConnectionId id, const std::string& /*reason*/) { incoming_.erase(id); }}) {
  for (const wire::Peer& peer : group.assignment.peers) addresses_[peer.who.rank.value_or(0)] = peer.address;
}

void PeerChannels::send(int rank, const wire::Message& message) {
  std::string frame = wire::encode(message);
  bool was_sent = false;
  for (const auto& [id, stream] : incoming_) {
    if (stream.handshake.proven_peer() != rank) continue;
    connections_.send(id, frame);
    was_sent = true;
  }
  if (was_sent && !outgoing_.contains(rank)) return;
  const auto [entry, is_new] = outgoing_.try_emplace(rank, loop_, fresh_handshake_);
  Channel& channel = entry->second;
  if (channel.stream.handshake.proven_peer()) return channel.connection->send(frame);
  channel.unsent = std::move(frame);
  if (is_new) dial(rank, channel);
}

void PeerChannels::dial(int rank, Channel& channel) {
  try {
    channel.dial.emplace(
        loop_, parse_address(addresses_[rank], "its address"), limits::handshake_time,
        [this, rank](Descriptor socket, const std::string& /*problem*/) { on_dialled(rank, std::move(socket)); });
  } catch (const Error&) {
    outgoing_.erase(rank);
  }
}

void PeerChannels::on_dialled(int rank, Descriptor socket) {
  if (!socket) return static_cast<void>(outgoing_.erase(rank));
  Channel& channel = outgoing_.at(rank);
  channel.connection.emplace(
      loop_, std::move(socket),
      Connection::Handlers{[this, rank](std::string_view bytes) { on_outgoing_data(rank, bytes); },
                           [this, rank](const std::string& /*reason*/) { outgoing_.erase(rank); }});
  channel.connection->send(wire::encode(channel.stream.handshake.dial(rank)));
  channel.timer.after(limits::handshake_time, [this, rank] { outgoing_.erase(rank); });
}

void PeerChannels::on_outgoing_data(int rank, std::string_view bytes) {
  Channel& channel = outgoing_.at(rank);
  if (!deliver(channel.stream, bytes, *channel.connection)) return static_cast<void>(outgoing_.erase(rank));
  if (!channel.stream.handshake.proven_peer() || channel.unsent.empty()) return;
  channel.timer.cancel();
  channel.connection->send(std::exchange(channel.unsent, {}));
}

void PeerChannels::on_incoming_data(ConnectionId id, std::string_view bytes) {
  PeerStream& stream = incoming_.try_emplace(id, PeerStream{fresh_handshake_}).first->second;
  if (!deliver(stream, bytes, *connections_.find(id))) {
    connections_.close(id);
    incoming_.erase(id);
  } else if (stream.handshake.proven_peer()) {
    connections_.admit(id);
  }
}

bool PeerChannels::deliver(PeerStream& stream, std::string_view bytes, Connection& connection) const {
  try {
    while (const std::optional<wire::Message> message = stream.take(bytes, connection)) {
      on_message_(*stream.handshake.proven_peer(), *message);
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace rallypoint::detail
