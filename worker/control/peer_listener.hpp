#pragma once

#include <functional>
#include <unordered_map>

#include "common/net/connection_table.hpp"
#include "worker/control/peer_stream.hpp"

namespace rallypoint::detail {

/// Accepts peers' connections, and gives out those that pass the handshake.
class PeerListener {
 public:
  /// It must not destroy the PeerListener.
  using OnLink = std::function<void(const wire::PeerHello& hello, Descriptor socket)>;

  PeerListener(EventLoop& loop, std::span<const Descriptor> listeners, wire::PeerHandshake handshake,
               std::size_t most_pending, Logger log, OnLink on_link)
      : fresh_handshake_(std::move(handshake)),
        on_link_(std::move(on_link)),
        connections_(loop, listeners, most_pending, log,
                     {[this](ConnectionId id, std::string_view bytes) { on_data(id, bytes); },
                      [this](ConnectionId id, const std::string& /*reason*/) { streams_.erase(id); }}) {}

 private:
  void on_data(ConnectionId id, std::string_view bytes) {
    PeerStream& stream = streams_.try_emplace(id, PeerStream{fresh_handshake_}).first->second;
    try {
      stream.shake_hands(bytes, *connections_.find(id));
    } catch (const Error&) {
      connections_.close(id);
      streams_.erase(id);
      return;
    }
    if (!stream.handshake.proven_peer()) return;
    if (stream.needs_receipt()) connections_.send(id, PeerStream::receipt);
    on_link_(streams_.extract(id).mapped().handshake.hello(), connections_.release(id));
  }

  wire::PeerHandshake fresh_handshake_;
  OnLink on_link_;
  std::unordered_map<ConnectionId, PeerStream> streams_;
  ConnectionTable connections_;
};

}  // namespace rallypoint::detail
