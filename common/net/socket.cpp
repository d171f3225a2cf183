#include "common/net/socket.hpp"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "common/base/failure.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

int find_endpoints(const Address& address, int flags, std::vector<Endpoint>& endpoints) {
  addrinfo hints{};
  hints.ai_flags = flags | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int error = getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (error != 0) return error;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    Endpoint& endpoint = endpoints.emplace_back();
    endpoint.size = entry->ai_addrlen;
    std::memcpy(&endpoint.storage, entry->ai_addr, entry->ai_addrlen);
  }
  freeaddrinfo(found);
  return 0;
}

void set_option(const Descriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof(value));
}

// Accepted sockets inherit TCP_NODELAY from their listener.
Descriptor open_socket(const Endpoint& endpoint) {
  Descriptor socket = Descriptor::open(
      [&] { return ::socket(endpoint.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (socket) set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

Descriptor try_listen(const Endpoint& endpoint) {
  Descriptor socket = open_socket(endpoint);
  if (!socket) return {};
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  // "::" is every address, also where net.ipv6.bindv6only would leave out those of IPv4.
  if (endpoint.storage.ss_family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  constexpr int longest_backlog = 65535;
  if (::bind(socket.get(), endpoint.get(), endpoint.size) != 0 || ::listen(socket.get(), longest_backlog) != 0)
    return {};
  return socket;
}

}  // namespace

Address Endpoint::address() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const int flags = NI_NUMERICHOST | NI_NUMERICSERV;
  if (getnameinfo(get(), size, host.data(), host.size(), port.data(), port.size(), flags) != 0) return {};
  // A listener on "::" sees IPv4 callers in this form.
  constexpr std::string_view mapped = "::ffff:";
  std::string_view name = host.data();
  if (name.starts_with(mapped) && name.find('.') != std::string_view::npos) name.remove_prefix(mapped.size());
  return {std::string(name), std::stoi(port.data())};
}

std::vector<Endpoint> parse_numeric(const Address& address) {
  std::vector<Endpoint> endpoints;
  find_endpoints(address, AI_NUMERICHOST, endpoints);
  return endpoints;
}

std::vector<Endpoint> look_up(const Address& address) {
  std::vector<Endpoint> endpoints;
  if (const int error = find_endpoints(address, 0, endpoints); error != 0) {
    throw Error(ErrorCode::system, fmt::format("cannot resolve {}: {}", in_quotes(address.host), gai_strerror(error)));
  }
  return endpoints;
}

Descriptor listen_on(const std::string& host, PortRange ports, std::string_view setting) {
  for (int port = ports.first; port <= ports.last; ++port) {
    if (Descriptor listener = try_listen(parse_numeric({host, port}).at(0))) return listener;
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

Descriptor accept_from(const Descriptor& listener) {
  return Descriptor::open([&] { return ::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

Descriptor start_connect(const Endpoint& endpoint) {
  Descriptor socket = open_socket(endpoint);
  if (!socket || (::connect(socket.get(), endpoint.get(), endpoint.size) != 0 && errno != EINPROGRESS)) return {};
  return socket;
}

int connect_error(const Descriptor& socket) {
  int error = 0;
  socklen_t size = sizeof(error);
  getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

Address local_address(const Descriptor& socket) {
  Endpoint endpoint;
  getsockname(socket.get(), endpoint.get(), &endpoint.size);
  return endpoint.address();
}

Address remote_address(const Descriptor& socket) {
  Endpoint endpoint;
  getpeername(socket.get(), endpoint.get(), &endpoint.size);
  return endpoint.address();
}

}  // namespace rallypoint::detail
