#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/net/event_loop.hpp"
#include "common/net/socket.hpp"

namespace rallypoint::detail {

/// One attempt to connect: resolves the name, and tries its addresses in turn. Destroying it cancels it.
class Dial {
 public:
  /// The socket, or an empty one and why. Called once, never from the constructor; it may destroy the Dial.
  using Done = std::function<void(Descriptor socket, const std::string& problem)>;

  /// `limit` holds for the look-up, and for each address.
  Dial(EventLoop& loop, const Address& address, Duration limit, Done done);
  Dial(const Dial&) = delete;
  Dial& operator=(const Dial&) = delete;

 private:
  void resolve_in_background(const std::string& name);
  void try_next(std::string problem);
  void on_writable();
  void finish(Descriptor socket, const std::string& problem);

  EventLoop& loop_;
  Duration limit_;
  Done done_;
  int port_;
  std::vector<std::string> untried_;
  Descriptor socket_;
  std::optional<FdWaiter> waiter_;
  Timer timer_;
  /// The resolver's thread cannot be cancelled, so it finds us, or not, through this.
  std::shared_ptr<Dial*> self_;
};

}  // namespace rallypoint::detail
