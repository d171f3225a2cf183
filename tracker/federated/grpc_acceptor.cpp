#include "tracker/federated/grpc_acceptor.hpp"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>

#include <algorithm>
#include <charconv>

#include "common/base/limits.hpp"
#include "common/net/socket.hpp"
#include "tracker/server/listeners.hpp"

namespace rallypoint::detail::federated {
namespace {

/// Without the prefix of an IPv4 address that came to an IPv6 listener, and without a zone.
std::string bare_host(std::string_view host) {
  if (host.starts_with("::ffff:") && host.find('.') != std::string_view::npos) host.remove_prefix(7);
  return std::string(host.substr(0, host.find_first_of("%]")));
}

Address parse_peer(std::string_view peer) {
  Address address;
  const std::size_t colon = peer.rfind(':');
  std::from_chars(peer.data() + colon + 1, peer.data() + peer.size(), address.port);
  std::string_view host = peer.substr(0, colon);
  for (const std::string_view prefix : {"ipv4:", "ipv6:", "%5B", "["}) {
    if (host.starts_with(prefix)) host.remove_prefix(prefix.size());
  }
  address.host = bare_host(host);
  return address;
}

std::uint64_t bytes_received(const Descriptor& socket) {
  tcp_info state{};
  socklen_t size = sizeof state;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &state, &size);
  return state.tcpi_bytes_received;
}

}  // namespace

GrpcAcceptor::GrpcAcceptor(EventLoop& loop, const TrackerConfig& config, rpc::Server& server)
    : server_(server),
      listeners_(open_listeners(config)),
      address_(public_address(config, listeners_.front())),
      acceptor_(loop, listeners_, config.log,
                {std::bind_front(&GrpcAcceptor::hand_over, this), [this] { return make_room(); }}) {}

bool GrpcAcceptor::make_room() {
  evict_oldest_pending(1);
  return false;  // gRPC closes its duplicate a little later.
}

bool GrpcAcceptor::hand_over(Descriptor socket) {
  const Address peer = remote_address(socket);
  if (peer.host.empty()) return true;  // It has gone already.
  const int for_grpc = fcntl(socket.get(), F_DUPFD_CLOEXEC, 0);
  if (for_grpc < 0) return false;
  evict_oldest_pending(limits::pending_handshakes);
  std::unique_lock lock(mutex_);
  accepted_.push_back({{bare_host(peer.host), peer.port}, std::move(socket)});
  lock.unlock();
  server_.adopt(for_grpc);
  return true;
}

void GrpcAcceptor::evict_oldest_pending(std::size_t if_at_least) {
  const std::lock_guard lock(mutex_);
  if (std::cmp_less(std::ranges::count(accepted_, false, &Accepted::is_kept), if_at_least)) return;
  const auto oldest = std::ranges::find(accepted_, false, &Accepted::is_kept);
  shutdown(oldest->socket.get(), SHUT_RDWR);
  accepted_.erase(oldest);
}

void GrpcAcceptor::begin_request(std::string_view peer) {
  const std::lock_guard lock(mutex_);
  const auto each = std::ranges::find(accepted_, parse_peer(peer), &Accepted::peer);
  if (each != accepted_.end()) ++each->requests_arriving;
}

std::optional<Address> GrpcAcceptor::end_request(std::string_view peer) {
  const std::lock_guard lock(mutex_);
  const auto each = std::ranges::find(accepted_, parse_peer(peer), &Accepted::peer);
  if (each == accepted_.end()) return {};
  --each->requests_arriving;
  return each->peer;
}

void GrpcAcceptor::keep(const Address& connection) {
  const std::lock_guard lock(mutex_);
  if (const auto each = std::ranges::find(accepted_, connection, &Accepted::peer); each != accepted_.end())
    each->is_kept = true;
}

GrpcAcceptor::Changes GrpcAcceptor::look() {
  Changes changes;
  const std::lock_guard lock(mutex_);
  for (Accepted& each : accepted_) {
    pollfd hang_up{each.socket.get(), POLLRDHUP, 0};
    if (each.requests_arriving <= 0 && poll(&hang_up, 1, 0) > 0) {
      changes.closed.push_back(each.peer);
      each.socket = {};
    } else if (each.is_kept) {
      const std::uint64_t received = bytes_received(each.socket);
      // It has made a call, so a count of 0 is no count.
      if (received == 0) changes.unobserved.push_back(each.peer);
      if (std::exchange(each.bytes_received, received) != received) changes.heard.push_back(each.peer);
    }
  }
  std::erase_if(accepted_, [](const Accepted& each) { return !each.socket; });
  return changes;
}

}  // namespace rallypoint::detail::federated
