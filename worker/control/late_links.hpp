#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "worker/control/link_shelf.hpp"
#include "worker/control/peer_dial.hpp"
#include "worker/control/ring_pairing.hpp"
#include "worker/core/actions.hpp"

namespace rallypoint::detail {

/// Makes the links that a running generation finds it needs, for subgroups, all-to-alls and messages, and the streams
/// of links between hosts.
///
/// Only the higher rank of two dials a link, so two that want one at once still get one. A group's members all know
/// what links it needs. For messages, the lower rank *knocks*: it dials only to ask the higher to.
class LateLinks {
 public:
  /// None may destroy the LateLinks.
  struct Handlers {
    /// Nothing while it is being looked up; then `dial_known` must follow.
    std::function<std::optional<wire::Contact>(int rank)> find_contact;
    std::function<void(int peer, std::unique_ptr<Pipe>)> on_pipe;
    std::function<void(const wire::Symptom&)> on_symptom;
  };

  LateLinks(EventLoop& loop, std::string token, const action::OpenToPeers& group, LinkShelf& shelf, Logger log,
            Handlers handlers);

  /// `group` may be `mailbox_links`. A second wish for the same link does nothing.
  void want(GroupId group, int peer);
  /// Only of a link that exists, so its address is known without the tracker.
  void want_stream(const StreamId& stream);
  void dial_known();
  void adopt(const wire::PeerHello& hello, Descriptor socket);

 private:
  using Purpose = wire::PeerHello::Purpose;
  using Key = std::pair<GroupId, int>;

  bool try_to_dial(GroupId group, int peer);
  [[nodiscard]] std::vector<std::string> addresses_of(int peer) const;
  void on_link(Purpose purpose, GroupId group, int peer, Descriptor socket);

  EventLoop& loop_;
  std::string token_;
  wire::PeerHello self_;
  Duration heartbeat_timeout_;
  std::vector<wire::Peer> first_peers_;
  LinkShelf& shelf_;
  Logger log_;
  Handlers handlers_;
  /// The peers to which a pipe exists, or is on its way.
  std::set<int> correspondents_;
  std::set<Key> without_address_;
  std::map<Key, PeerDial> dials_;
  std::map<StreamId, PeerDial> stream_dials_;
  std::map<int, RingPairing> pairings_;
};

}  // namespace rallypoint::detail
