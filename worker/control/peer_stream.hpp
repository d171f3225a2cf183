#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "common/base/limits.hpp"
#include "common/net/connection.hpp"
#include "common/protocol/frames.hpp"
#include "common/protocol/handshake.hpp"

namespace rallypoint::detail {

/// The frames that come from a peer, beginning with the handshake.
struct PeerStream {
  wire::PeerHandshake handshake;
  wire::FrameReader reader{};

  /// Answers the handshake on `connection`, and takes the next message that follows it off `bytes`. Throws if the other
  /// end is a stranger.
  std::optional<wire::Message> take(std::string_view& bytes, Connection& connection) {
    constexpr std::size_t handshake_bytes = 1024;
    while (!handshake.proven_peer()) {
      const std::optional<wire::Message> message = reader.take(bytes, handshake_bytes);
      if (!message) return {};
      if (const std::optional<wire::Message> reply = handshake.receive(*message)) connection.send(wire::encode(*reply));
    }
    return reader.take(bytes, limits::frame_bytes);
  }
};

}  // namespace rallypoint::detail
