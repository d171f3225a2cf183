#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/descriptor.hpp"
#include "common/net/event_loop.hpp"

namespace rallypoint::detail {

/// A socket's two byte streams, on an event loop. Destroying it closes the socket, which its handlers may do.
class Connection {
 public:
  struct Handlers {
    /// Each piece of input as it comes. The view lasts for the call.
    std::function<void(std::string_view bytes)> on_data;
    /// Once, after all input, and never from inside `send`.
    std::function<void(const std::string& reason)> on_close;
  };

  Connection(EventLoop& loop, Descriptor socket, Handlers handlers);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  /// Never blocks. A reader that falls behind by `limits::queued_output_bytes` loses its connection.
  void send(std::string_view bytes);
  /// Ends our side once all has been sent. `on_close` follows when the peer has ended its own.
  void finish_sending();
  /// Delivers what has arrived, without waiting for the loop's turn. Returns whether there was any input.
  bool read_now();
  void limit_reads(std::size_t bytes) { read_limit_ = bytes; }

  [[nodiscard]] const Descriptor& socket() const { return socket_; }
  /// Gives the socket up; no handler runs after this.
  Descriptor release();

 private:
  void await_input();
  void flush();

  Descriptor socket_;
  std::optional<FdWaiter> waiter_;
  /// Shared with the calls in progress, which must outlast a handler that destroys us.
  struct Receiver {
    Handlers handlers;
    bool listening = true;
  };
  std::shared_ptr<Receiver> receiver_;
  std::string unsent_;
  std::size_t read_limit_ = SIZE_MAX;
  bool finishing_ = false;
  std::string reason_ = "closed by the other side";
};

}  // namespace rallypoint::detail
