#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/address.hpp"
#include "common/base/descriptor.hpp"

/// TCP sockets, all non-blocking, close-on-exec and with TCP_NODELAY.
///
/// Asio parses, prints and looks up addresses, and waits for sockets and timers. The system calls on sockets are ours,
/// because Asio opens, accepts and closes where we cannot hold the lock of Descriptor's registry: a child forked just
/// then would keep a connection open, and hide its parent's death. Dial has its own thread for look-ups, because a
/// loop cannot end before Asio's resolver thread does, and a name server may take minutes.
namespace rallypoint::detail {

/// The usual spelling of `host`, if it is numeric. Never blocks.
std::optional<std::string> numeric_host(const std::string& host);
/// The numeric hosts of a name. May block for as long as the system's resolver does. Throws `system` if there are none.
std::vector<std::string> look_up(const std::string& name);

/// Listens on the first free port of `ports` at a numeric `host`. Throws `system`, naming `setting` as the remedy.
Descriptor listen_on(const std::string& host, PortRange ports, std::string_view setting);
/// Empty, with errno set, if it fails at once. Otherwise the socket turns writable when `connect_error` is known.
Descriptor start_connect(const Address& numeric);
int connect_error(const Descriptor& socket);

/// For a connection that may idle for longer than a firewall or a NAT remembers it. The kernel gives up only after two
/// hours without an answer, so that the heartbeats stay the judge of an outage.
void keep_alive(const Descriptor& socket);

/// These are empty if the socket has no such address.
Address local_address(int socket);
inline Address local_address(const Descriptor& socket) { return local_address(socket.get()); }
Address remote_address(const Descriptor& socket);

}  // namespace rallypoint::detail
