#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "common/base/descriptor.hpp"

namespace rallypoint::detail {

/// Two streams of bytes between this rank and a peer, for messages. Nothing here waits. A broken pipe throws a
/// PeerFault, once all that the peer wrote has been read.
class Pipe {
 public:
  virtual ~Pipe() = default;

  /// Returns how many bytes it took from the front of `head` and `body`, as if they were one.
  virtual std::size_t write(std::span<const std::byte> head, std::span<const std::byte> body) = 0;
  /// Returns how much of `room`, which is not empty, it filled. `whole_size` is that of the buffer that it is in.
  virtual std::size_t read(std::span<std::byte> room, std::size_t whole_size) = 0;
  /// Whether there is input that it has already fetched, and that `socket` would not show.
  [[nodiscard]] virtual bool has_input_at_hand() const = 0;
  /// Whether `read` and `write` need no system call.
  [[nodiscard]] virtual bool is_in_memory() const = 0;

  /// Whether it is in memory, and the peer last wrote from another CPU than ours. Otherwise spinning only delays it.
  [[nodiscard]] virtual bool is_worth_spinning() const { return false; }

  /// Looks at what one `write` has put into memory, without taking it: both parts, or nothing. `skip` takes it.
  struct Written {
    std::span<const std::byte> front;
    std::span<const std::byte> back;
  };
  virtual Written peek() { return {}; }
  virtual void skip() {}

  /// What to poll; -1 for nothing.
  [[nodiscard]] virtual int socket() const = 0;
  /// Has `socket` show input, and with `wants_room` room to write too. False if there already is some.
  virtual bool prepare_for_sleep(bool wants_room) = 0;
  /// After `socket` has shown something.
  virtual void on_woken() = 0;
};

std::unique_ptr<Pipe> make_tcp_pipe(int peer, Descriptor socket);

/// Of the zeroed memory that two ring pipes share.
std::size_t ring_pipe_bytes();
/// `doorbell` is a connected socket, on which one end wakes the other and sees it go.
std::unique_ptr<Pipe> make_ring_pipe(int rank, int peer, std::shared_ptr<std::byte> memory, Descriptor doorbell);
/// Reads what it writes.
std::unique_ptr<Pipe> make_loopback_pipe(int rank);

}  // namespace rallypoint::detail
