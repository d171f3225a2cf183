#pragma once

#include <functional>
#include <list>
#include <map>
#include <vector>

#include "worker/control/peer_dial.hpp"
#include "worker/control/peer_listener.hpp"
#include "worker/transport/engine.hpp"

namespace rallypoint::detail {

/// Makes the TCP links that a generation begins with: dials the lower ranks and accepts the higher. Between generations
/// nobody accepts, so a peer that is ahead of us simply waits in the listener's backlog.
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
  void add(int peer, Descriptor socket);
  void await_incoming();
  void hand_over_if_complete();

  wire::PeerHandshake fresh_handshake_;
  AwakeClock clock_;
  LinkAttempts attempts_;
  Handlers handlers_;
  /// Has an entry for every peer from the start.
  std::map<int, Descriptor> sockets_;
  std::size_t missing_;
  std::list<PeerDial> dials_;
  PeerListener listener_;
  Timer accept_timer_;
};

}  // namespace rallypoint::detail
