#pragma once

#include <optional>
#include <string_view>

#include "common/net/connection.hpp"
#include "common/protocol/frames.hpp"
#include "common/protocol/handshake.hpp"

namespace rallypoint::detail {

/// The frames with which a peer's connection begins.
struct PeerStream {
  wire::PeerHandshake handshake;
  wire::FrameReader reader{};

  /// A crowd of callers can push a handshake out just before its proof is read. The tracker sees to it that both ends
  /// have a generation's first links; any other is made only once the dialler has read this.
  static constexpr std::string_view receipt = "\n";
  [[nodiscard]] bool needs_receipt() const { return handshake.hello().purpose != wire::PeerHello::Purpose::first_link; }

  /// Answers on `connection`. Throws if the other end is a stranger.
  void shake_hands(std::string_view bytes, Connection& connection) {
    constexpr std::size_t handshake_bytes = 1024;
    while (!handshake.proven_peer()) {
      const std::optional<wire::Message> message = reader.take(bytes, handshake_bytes);
      if (!message) break;
      if (const std::optional<wire::Message> reply = handshake.receive(*message)) connection.send(wire::encode(*reply));
    }
    // What follows the dialler's proof belongs to whoever gets the socket.
    if (handshake.awaits_proof()) connection.limit_reads(reader.bytes_missing());
  }
};

}  // namespace rallypoint::detail
