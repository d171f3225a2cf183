#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include "common/base/address.hpp"
#include "common/base/descriptor.hpp"

/// TCP sockets, all non-blocking, close-on-exec and with TCP_NODELAY.
namespace rallypoint::detail {

/// An Address in the kernel's form.
struct Endpoint {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  /// With a numeric host.
  [[nodiscard]] Address address() const;
};

/// Empty unless the host is numeric. Never blocks.
std::vector<Endpoint> parse_numeric(const Address& address);
/// May block for as long as the system's resolver does. Throws `system` if the name is not known.
std::vector<Endpoint> look_up(const Address& address);

/// Listens on the first free port of `ports` at a numeric `host`. Throws `system`, naming `setting` as the remedy.
Descriptor listen_on(const std::string& host, PortRange ports, std::string_view setting);
/// Empty, with errno set, if there is nothing to accept or it fails.
Descriptor accept_from(const Descriptor& listener);
/// Empty, with errno set, if it fails at once. Otherwise the socket turns writable when `connect_error` is known.
Descriptor start_connect(const Endpoint& endpoint);
int connect_error(const Descriptor& socket);

Address local_address(const Descriptor& socket);
Address remote_address(const Descriptor& socket);

}  // namespace rallypoint::detail
