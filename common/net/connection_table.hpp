#pragma once

#include <functional>
#include <map>
#include <span>
#include <unordered_map>

#include "common/base/connection_id.hpp"
#include "common/net/acceptor.hpp"
#include "common/net/connection.hpp"

namespace rallypoint::detail {

/// Accepts connections and owns them. Each is pending until it is admitted: pending ones have
/// `limits::handshake_time`, and when there are too many, or descriptors run out, the oldest goes.
/// Calls with an id that is gone do nothing.
class ConnectionTable {
 public:
  struct Handlers {
    std::function<void(ConnectionId, std::string_view bytes)> on_data;
    /// For every connection that ends, other than by `close` or `release`.
    std::function<void(ConnectionId, const std::string& reason)> on_close;
  };

  /// The listeners must outlive it.
  ConnectionTable(EventLoop& loop, std::span<const Descriptor> listeners, std::size_t most_pending, Logger log,
                  Handlers handlers);

  void admit(ConnectionId id) { pending_.erase(id); }
  void send(ConnectionId id, std::string_view bytes);
  /// Closes once all has been sent and the peer has hung up, or `limits::handshake_time` has passed.
  void dismiss(ConnectionId id);
  void close(ConnectionId id);
  Descriptor release(ConnectionId id);
  /// Null if it is gone.
  Connection* find(ConnectionId id);

 private:
  bool add(Descriptor socket);
  bool make_room();
  void drop(ConnectionId id, const std::string& reason);
  void count_a_second();

  EventLoop& loop_;
  std::size_t most_pending_;
  Handlers handlers_;
  Acceptor acceptor_;
  std::unordered_map<ConnectionId, Connection> connections_;
  /// The seconds that each has had. Counting ticks leaves out the time that this process was suspended.
  std::map<ConnectionId, int> pending_;
  Timer timer_;
  ConnectionId next_id_ = 1;
};

}  // namespace rallypoint::detail
