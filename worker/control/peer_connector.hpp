#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "common/net/connection_table.hpp"
#include "common/net/dial.hpp"
#include "worker/control/peer_stream.hpp"
#include "worker/core/link_attempts.hpp"
#include "worker/transport/engine.hpp"

namespace rallypoint::detail {

/// Makes one generation's TCP links: dials the lower ranks and accepts the higher. Between generations nobody accepts,
/// so a peer that is ahead of us simply waits in the listener's backlog.
class PeerConnector {
 public:
  /// Neither may destroy the PeerConnector.
  struct Handlers {
    std::function<void(std::vector<PeerSocket>)> on_linked;
    std::function<void(const wire::Symptom&)> on_symptom;
  };

  PeerConnector(EventLoop& loop, const Descriptor& listener, const std::string& token, const wire::Welcome& welcome,
                const wire::Assignment& assignment, Logger log, Handlers handlers);

 private:
  struct Outgoing {
    Outgoing(EventLoop& loop, int peer, std::string address, const LinkAttempts& attempts)
        : peer(peer), address(std::move(address)), attempts(attempts), timer(loop) {}
    int peer;
    std::string address;
    LinkAttempts attempts;
    Timer timer;
    std::optional<Dial> dial;
    std::optional<Connection> connection;
    std::optional<PeerStream> stream;
  };

  void dial(Outgoing& link);
  void start_handshake(Outgoing& link, Descriptor socket);
  void retry(Outgoing& link, const std::string& problem);
  void on_incoming(ConnectionId id, std::string_view bytes);
  void add(int peer, Descriptor socket);
  void await_incoming();
  void hand_over_if_complete();

  EventLoop& loop_;
  wire::PeerHandshake fresh_handshake_;
  AwakeClock clock_;
  LinkAttempts attempts_;
  Handlers handlers_;
  /// Has an entry for every peer from the start.
  std::map<int, Descriptor> sockets_;
  std::size_t missing_;
  std::list<Outgoing> outgoing_;
  std::unordered_map<ConnectionId, PeerStream> incoming_;
  ConnectionTable connections_;
  Timer accept_timer_;
};

}  // namespace rallypoint::detail
