#include "worker/control/late_links.hpp"

#include <algorithm>

namespace rallypoint::detail {

LateLinks::LateLinks(EventLoop& loop, std::string token, const action::OpenToPeers& group, LinkShelf& shelf, Logger log,
                     Handlers handlers)
    : loop_(loop),
      token_(std::move(token)),
      self_{
          .job = group.welcome.job, .generation = group.assignment.generation, .from = group.assignment.placement.rank},
      heartbeat_timeout_(group.welcome.heartbeat_timeout),
      first_peers_(group.assignment.peers),
      shelf_(shelf),
      log_(log),
      handlers_(std::move(handlers)) {}

void LateLinks::want(GroupId group, int peer) {
  if (group == mailbox_links ? !correspondents_.insert(peer).second : peer > self_.from) return;
  if (!try_to_dial(group, peer)) without_address_.emplace(group, peer);
}

std::vector<std::string> LateLinks::addresses_of(int peer) const {
  const auto all_of = [](const auto& known) {
    std::vector<std::string> addresses = known.other_addresses;
    addresses.insert(addresses.begin(), known.address);
    return addresses;
  };
  const auto first = std::ranges::find(first_peers_, peer, [](const wire::Peer& each) { return each.who.rank; });
  return first != first_peers_.end() ? all_of(*first) : all_of(handlers_.find_contact(peer).value_or(wire::Contact{}));
}

void LateLinks::want_stream(const StreamId& stream) {
  if (stream.peer > self_.from) return;
  const std::vector<std::string> addresses = addresses_of(stream.peer);
  const std::string& address = addresses[stream.number % addresses.size()];
  wire::PeerHello hello = self_;
  hello.purpose = Purpose::stream;
  hello.group = stream.group;
  hello.stream = stream.number;
  const auto on_done = [this, stream, address](Descriptor socket, const std::string& problem) {
    if (socket) {
      shelf_.put(stream, std::move(socket));
    } else {
      handlers_.on_symptom({.kind = wire::Symptom::Kind::unreachable,
                            .peer = stream.peer,
                            .detail = problem,
                            .group = stream.group,
                            .address = address});
    }
    stream_dials_.erase(stream);
  };
  stream_dials_.try_emplace(stream, loop_, wire::PeerHandshake(token_, hello), stream.peer, address, heartbeat_timeout_,
                            on_done);
}

void LateLinks::dial_known() {
  std::erase_if(without_address_, [this](const Key& key) { return try_to_dial(key.first, key.second); });
}

bool LateLinks::try_to_dial(GroupId group, int peer) {
  const std::optional<wire::Contact> theirs = handlers_.find_contact(peer);
  const std::optional<wire::Contact> ours = handlers_.find_contact(self_.from);
  if (!theirs || !ours) return false;
  const bool share_memory = theirs->host_id == ours->host_id && theirs->shared_memory && ours->shared_memory;
  wire::PeerHello hello = self_;
  hello.group = group;
  hello.purpose = group != mailbox_links ? Purpose::collectives
                  : peer > self_.from    ? Purpose::knock
                  : share_memory         ? Purpose::messages_in_memory
                                         : Purpose::messages;
  const auto on_done = [this, purpose = hello.purpose, group, peer](Descriptor socket, const std::string& problem) {
    if (!socket) {
      handlers_.on_symptom({.kind = wire::Symptom::Kind::unreachable, .peer = peer, .detail = problem, .group = group});
    } else if (purpose != Purpose::knock) {
      on_link(purpose, group, peer, std::move(socket));
    }
    dials_.erase({group, peer});
  };
  dials_.try_emplace({group, peer}, loop_, wire::PeerHandshake(token_, hello), peer, theirs->address,
                     heartbeat_timeout_, on_done);
  return true;
}

void LateLinks::adopt(const wire::PeerHello& hello, Descriptor socket) {
  if (hello.purpose == Purpose::knock) return want(mailbox_links, hello.from);
  if (hello.purpose == Purpose::stream) return shelf_.put({hello.group, hello.from, hello.stream}, std::move(socket));
  if (hello.group == mailbox_links) {
    correspondents_.insert(hello.from);
    without_address_.erase({mailbox_links, hello.from});
    dials_.erase({mailbox_links, hello.from});
  }
  on_link(hello.purpose, hello.group, hello.from, std::move(socket));
}

void LateLinks::on_link(Purpose purpose, GroupId group, int peer, Descriptor socket) {
  if (purpose == Purpose::collectives) return shelf_.put(group, peer, std::move(socket));
  if (purpose == Purpose::messages) return handlers_.on_pipe(peer, make_tcp_pipe(peer, std::move(socket)));
  pairings_.try_emplace(peer, loop_, self_.from, peer, std::move(socket), log_,
                        [this, peer](std::unique_ptr<Pipe> pipe) {
                          pairings_.erase(peer);
                          handlers_.on_pipe(peer, std::move(pipe));
                        });
}

}  // namespace rallypoint::detail
