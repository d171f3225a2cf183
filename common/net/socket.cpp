#include "common/net/socket.hpp"

#include <fmt/format.h>

#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <cerrno>

#include "common/base/failure.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

using Tcp = asio::ip::tcp;

/// A listener on "::" sees its IPv4 clients at mapped addresses.
std::string host_of(const Tcp::endpoint& endpoint) {
  const asio::ip::address host = endpoint.address();
  if (host.is_v4() || !host.to_v6().is_v4_mapped()) return host.to_string();
  return asio::ip::make_address_v4(asio::ip::v4_mapped, host.to_v6()).to_string();
}

Tcp::endpoint endpoint_of(const Address& numeric) {
  return {asio::ip::make_address(numeric.host), static_cast<std::uint16_t>(numeric.port)};
}

Address address_from(decltype(&getsockname) query, int socket) {
  Tcp::endpoint endpoint;
  auto size = static_cast<socklen_t>(endpoint.capacity());
  return query(socket, endpoint.data(), &size) == 0 ? Address{host_of(endpoint), endpoint.port()} : Address{};
}

std::vector<std::string> resolve_host(const std::string& host, Tcp::resolver::flags flags, asio::error_code& error) {
  if (host.empty()) {  // Asio would take it for loopback.
    error = asio::error::host_not_found;
    return {};
  }
  asio::io_context context;
  std::vector<std::string> hosts;
  for (const auto& entry : Tcp::resolver(context).resolve(host, "0", flags, error)) hosts.push_back(host_of(entry));
  return hosts;
}

void set_option(const Descriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof(value));
}

// Accepted sockets inherit TCP_NODELAY from their listener.
Descriptor open_socket(const Tcp::endpoint& endpoint) {
  Descriptor socket = Descriptor::open(
      [&] { return ::socket(endpoint.protocol().family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (socket) set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

Descriptor try_listen(const Tcp::endpoint& endpoint) {
  Descriptor socket = open_socket(endpoint);
  if (!socket) return {};
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  // "::" is every address, also where net.ipv6.bindv6only would leave out those of IPv4.
  if (endpoint.address().is_v6()) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  constexpr int longest_backlog = 65535;
  if (::bind(socket.get(), endpoint.data(), endpoint.size()) != 0 || ::listen(socket.get(), longest_backlog) != 0)
    return {};
  return socket;
}

}  // namespace

std::optional<std::string> numeric_host(const std::string& host) {
  asio::error_code error;
  const std::vector<std::string> hosts = resolve_host(host, Tcp::resolver::numeric_host, error);
  return error ? std::nullopt : std::optional(hosts.front());
}

std::vector<std::string> look_up(const std::string& name) {
  asio::error_code error;
  std::vector<std::string> hosts = resolve_host(name, {}, error);
  if (error) throw Error(ErrorCode::system, fmt::format("cannot resolve {}: {}", in_quotes(name), error.message()));
  return hosts;
}

Descriptor listen_on(const std::string& host, PortRange ports, std::string_view setting) {
  for (int port = ports.first; port <= ports.last; ++port) {
    if (Descriptor listener = try_listen(endpoint_of({host, port}))) return listener;
    if (const int error = errno; error != EADDRINUSE)
      raise_system("cannot listen on " + to_string({host, port}), error);
  }
  if (ports.first == ports.last) {
    throw Error(ErrorCode::system,
                fmt::format("cannot listen on {}: port {} is already in use; stop what holds it, or change `{}`",
                            to_string({host, ports.first}), ports.first, setting));
  }
  throw Error(ErrorCode::system, fmt::format("cannot listen on {}: every port in the range {}-{} is in use; widen `{}`",
                                             host, ports.first, ports.last, setting));
}

Descriptor start_connect(const Address& numeric) {
  const Tcp::endpoint endpoint = endpoint_of(numeric);
  Descriptor socket = open_socket(endpoint);
  if (!socket || (::connect(socket.get(), endpoint.data(), endpoint.size()) != 0 && errno != EINPROGRESS)) return {};
  return socket;
}

void keep_alive(const Descriptor& socket) {
  const auto set = [&](int level, int option, int value) {
    setsockopt(socket.get(), level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 60);
  set(IPPROTO_TCP, TCP_KEEPCNT, 120);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

int connect_error(const Descriptor& socket) {
  int error = 0;
  socklen_t size = sizeof(error);
  getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

Address local_address(int socket) { return address_from(getsockname, socket); }
Address remote_address(const Descriptor& socket) { return address_from(getpeername, socket.get()); }

}  // namespace rallypoint::detail
