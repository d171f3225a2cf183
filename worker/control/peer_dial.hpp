#pragma once

#include <functional>
#include <optional>
#include <string>

#include "common/net/dial.hpp"
#include "worker/control/peer_stream.hpp"
#include "worker/core/link_attempts.hpp"

namespace rallypoint::detail {

/// Dials a peer and does the handshake, again and again for as long as `LinkAttempts` says. Destroying it cancels it.
class PeerDial {
 public:
  /// The socket, or an empty one and why. Called once, never from the constructor; it may destroy the PeerDial.
  using Done = std::function<void(Descriptor socket, const std::string& problem)>;

  PeerDial(EventLoop& loop, wire::PeerHandshake handshake, int peer, std::string address, Duration heartbeat_timeout,
           Done done);

 private:
  void dial();
  void start_handshake(Descriptor socket);
  void on_data(std::string_view bytes);
  void await_receipt();
  void retry(const std::string& problem);

  EventLoop& loop_;
  wire::PeerHandshake fresh_handshake_;
  int peer_;
  std::string address_;
  AwakeClock clock_;
  LinkAttempts attempts_;
  Done done_;
  Timer timer_;
  std::optional<Dial> dial_;
  std::optional<Connection> connection_;
  std::optional<PeerStream> stream_;
};

}  // namespace rallypoint::detail
