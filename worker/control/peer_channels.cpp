#include "worker/control/peer_channels.hpp"

#include <utility>

#include "common/base/limits.hpp"

namespace rallypoint::detail {

PeerChannels::PeerChannels(EventLoop& loop, const std::string& token, const action::OpenToPeers& group,
                           OnMessage on_message)
    : loop_(loop),
      fresh_handshake_(token, {.job = group.welcome.job,
                               .generation = group.assignment.generation,
                               .from = group.assignment.placement.rank,
                               .purpose = wire::PeerHello::Purpose::control}),
      heartbeat_timeout_(group.welcome.heartbeat_timeout),
      on_message_(std::move(on_message)) {
  for (const wire::Peer& peer : group.assignment.peers) addresses_[peer.who.rank.value_or(0)] = peer.address;
}

void PeerChannels::send(int rank, const wire::Message& message) {
  std::string frame = wire::encode(message);
  bool was_sent = false;
  for (Channel& channel : channels_) {
    if (channel.rank != rank) continue;
    channel.connection->send(frame);
    was_sent = true;
  }
  if (was_sent) return;
  Attempt& attempt = attempts_[rank];
  attempt.unsent = std::move(frame);
  if (attempt.dial) return;
  attempt.dial.emplace(loop_, fresh_handshake_, rank, addresses_[rank], heartbeat_timeout_,
                       [this, rank](Descriptor socket, const std::string& /*problem*/) {
                         const std::string unsent = std::move(attempts_.extract(rank).mapped().unsent);
                         if (!socket) return;
                         adopt(rank, std::move(socket));
                         channels_.back().connection->send(unsent);
                       });
}

void PeerChannels::adopt(int rank, Descriptor socket) {
  channels_.emplace_back().rank = rank;
  const auto channel = std::prev(channels_.end());
  channel->connection.emplace(
      loop_, std::move(socket),
      Connection::Handlers{[this, channel](std::string_view bytes) { on_data(channel, bytes); },
                           [this, channel](const std::string& /*reason*/) { channels_.erase(channel); }});
}

void PeerChannels::on_data(std::list<Channel>::iterator channel, std::string_view bytes) {
  try {
    while (const auto message = channel->reader.take(bytes, limits::frame_bytes)) on_message_(channel->rank, *message);
  } catch (const Error&) {
    channels_.erase(channel);
  }
}

}  // namespace rallypoint::detail
