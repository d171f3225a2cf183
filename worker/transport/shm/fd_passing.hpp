#pragma once

#include <array>

#include "common/base/descriptor.hpp"

/// Passes a descriptor to other processes over an abstract Unix socket, which reaches all of a network namespace,
/// whatever their users and their other namespaces. Nothing here blocks, and failures throw `system`.
namespace rallypoint::detail {

/// Anyone on the host can list the socket's name and connect to it, so the secret must go only to proven peers.
struct FdTicket {
  std::array<char, 32> name{};
  std::array<char, 32> secret{};
};

class FdSender {
 public:
  FdSender();

  [[nodiscard]] const FdTicket& ticket() const { return ticket_; }
  /// Gives `file` to the clients that have sent the secret by now, and hangs up on the others.
  void serve(const Descriptor& file) const;

 private:
  FdTicket ticket_;
  Descriptor listener_;
};

/// Connects and sends the secret. Empty if too many others are waiting: try again after `serve`.
Descriptor request_fd(const FdTicket& ticket);
/// What `serve` has sent in answer to a request.
Descriptor receive_fd(const Descriptor& request);

}  // namespace rallypoint::detail
