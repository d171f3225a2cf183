#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>

#include "common/protocol/frames.hpp"
#include "worker/control/peer_dial.hpp"
#include "worker/core/actions.hpp"

namespace rallypoint::detail {

/// Carries control messages between peers, beside the data plane's links, which belong to the callers' threads. A
/// connection is made only when there is something to send, by either end, since a firewall may allow just one.
class PeerChannels {
 public:
  /// It must not destroy the PeerChannels.
  using OnMessage = std::function<void(int rank, const wire::Message&)>;

  PeerChannels(EventLoop& loop, const std::string& token, const action::OpenToPeers& group, OnMessage on_message);

  /// While a connection is being made, only the newest message is kept.
  void send(int rank, const wire::Message& message);
  void adopt(int rank, Descriptor socket);

 private:
  struct Channel {
    int rank = 0;
    wire::FrameReader reader{};
    std::optional<Connection> connection{};
  };
  struct Attempt {
    std::optional<PeerDial> dial;
    std::string unsent;
  };

  void on_data(std::list<Channel>::iterator channel, std::string_view bytes);

  EventLoop& loop_;
  wire::PeerHandshake fresh_handshake_;
  Duration heartbeat_timeout_;
  OnMessage on_message_;
  std::map<int, std::string> addresses_;
  std::map<int, Attempt> attempts_;
  std::list<Channel> channels_;
};

}  // namespace rallypoint::detail
