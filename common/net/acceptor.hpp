#pragma once

#include <functional>
#include <list>
#include <span>

#include "common/base/descriptor.hpp"
#include "common/net/event_loop.hpp"

namespace rallypoint::detail {

/// Accepts connections on listening sockets, which must outlive it.
class Acceptor {
 public:
  /// Of one listener's connections in one turn of the loop: a flood must leave turns for those who are already in.
  static constexpr int batch = 32;

  struct Handlers {
    /// Returns false, with errno set, if it ran out of descriptors itself.
    std::function<bool(Descriptor socket)> on_accept;
    /// Descriptors have run out. Returns whether one is free now; if not, accepting pauses, or the loop would spin.
    std::function<bool()> make_room;
  };

  Acceptor(EventLoop& loop, std::span<const Descriptor> listeners, Logger log, Handlers handlers);

  /// Accepts up to `most` connections without waiting for the loop's turn. Returns false if accepting should pause.
  bool accept_now(const Descriptor& listener, int most);

 private:
  struct Listener {
    Listener(EventLoop& loop, const Descriptor& socket) : socket(socket), waiter(loop, socket.get()), pause(loop) {}
    const Descriptor& socket;
    FdWaiter waiter;
    Timer pause;
  };

  void await(Listener& listener);

  Logger log_;
  Handlers handlers_;
  std::list<Listener> listeners_;
  bool has_warned_ = false;
};

}  // namespace rallypoint::detail
