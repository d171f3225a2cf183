#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "common/net/connection_table.hpp"
#include "common/net/dial.hpp"
#include "worker/control/peer_stream.hpp"
#include "worker/core/actions.hpp"

namespace rallypoint::detail {

/// Carries control messages between peers, beside the data plane's links, which belong to the caller's thread. A
/// connection is made only when there is something to send, by either end, since a firewall may allow just one.
class PeerChannels {
 public:
  /// It must not destroy the PeerChannels.
  using OnMessage = std::function<void(int rank, const wire::Message&)>;

  PeerChannels(EventLoop& loop, const Descriptor& listener, const std::string& token, const action::OpenToPeers& group,
               Logger log, OnMessage on_message);

  /// While a connection is being made, only the newest message is kept.
  void send(int rank, const wire::Message& message);

 private:
  struct Channel {
    Channel(EventLoop& loop, const wire::PeerHandshake& handshake) : stream{handshake}, timer(loop) {}
    PeerStream stream;
    Timer timer;
    std::optional<Dial> dial;
    std::optional<Connection> connection;
    std::string unsent;
  };

  void dial(int rank, Channel& channel);
  void on_dialled(int rank, Descriptor socket);
  void on_outgoing_data(int rank, std::string_view bytes);
  void on_incoming_data(ConnectionId id, std::string_view bytes);
  /// False if the other end is a stranger.
  bool deliver(PeerStream& stream, std::string_view bytes, Connection& connection) const;

  EventLoop& loop_;
  wire::PeerHandshake fresh_handshake_;
  OnMessage on_message_;
  std::map<int, std::string> addresses_;
  std::map<int, Channel> outgoing_;
  std::map<ConnectionId, PeerStream> incoming_;
  ConnectionTable connections_;
};

}  // namespace rallypoint::detail
