#pragma once

#include <poll.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "worker/transport/engine.hpp"
#include "worker/transport/tcp/streams.hpp"
#include "worker/transport/waiter.hpp"

namespace rallypoint::detail {

/// Starts every message between peers. Little-endian. It fills a cache line: a body that starts within one misaligns
/// the kernel's copies, which slows them by a third.
struct MessageHeader {
  enum class Type : std::uint64_t {
    /// Part of the call with this signature.
    payload = 1,
    /// The sender has left cleanly.
    goodbye = 2,
    /// The sender has failed; the body says why.
    cause = 3,
  };

  Type type = Type::payload;
  /// Of the body.
  std::uint64_t length = 0;
  std::uint64_t signature = 0;
  /// The sender's own, and all that it has heard in this call.
  Claims claims{};
  /// Over how many streams the body is striped. With none, it follows the header.
  std::uint64_t streams = 0;

  [[nodiscard]] bool agrees_with(const MessageHeader& other) const {
    return type == other.type && length == other.length && signature == other.signature &&
           claims.agrees_with(other.claims);
  }
};

/// Messages to and from one peer. Nothing here waits but `say_goodbye`. A fault is thrown as a PeerFault.
class Link {
 public:
  /// For a message whose header is received first, into no room, and tells how much its body needs.
  static constexpr std::uint64_t any_length = UINT64_MAX;

  /// `is_crowded` if this host has more ranks than CPUs.
  explicit Link(PeerSocket peer, bool is_crowded = false);

  /// For a link between hosts. Both ends must call it, though `count` may differ.
  void allow_streams(int count, TakeStreams take);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int socket() const { return socket_.get(); }

  /// `body` must stay as it is until it has been sent.
  void begin_send(const MessageHeader& header, std::span<const std::byte> body);
  [[nodiscard]] bool sending() const { return header_unsent_ != 0 || !body_unsent_.empty(); }
  /// Keeps this many bytes at the end of the body from being sent yet.
  void hold_back(std::size_t bytes) { body_held_ = bytes; }
  [[nodiscard]] bool can_send() const { return header_unsent_ != 0 || body_unsent_.size() > body_held_; }
  /// Returns whether anything moved.
  bool send_some();

  /// A header that does not agree with `expected` is a fault.
  void begin_receive(const MessageHeader& expected);
  [[nodiscard]] bool receiving() const { return header_missing_ != 0 || body_missing_ != 0; }
  /// Moves what has come of the body to the front of `room`, and drops that from `room`, which must not be larger than
  /// the rest of the body. Returns whether anything moved.
  bool receive_some(std::span<std::byte>& room);
  /// Once the header has come.
  [[nodiscard]] std::optional<std::size_t> length_arriving() const {
    return header_missing_ == 0 ? std::optional(incoming_.length) : std::nullopt;
  }
  /// Of the message that was received last.
  [[nodiscard]] const Claims& claims_received() const { return incoming_.claims; }

  // For a caller that is about to sleep until it can send or receive more. They may shorten the limit of that sleep.
  void watch_output(std::vector<pollfd>& watched, Duration& limit);
  void watch_input(std::vector<pollfd>& watched, Duration& limit);

  /// The peer will read what has been sent, and must get it even if this process exits now.
  void end_call() {
    if (resets_on_close_) reset_on_close(false);
  }

  /// For a link that the peer has closed: throws unless it said goodbye. What it sent before can still be received.
  void check_departure();
  [[nodiscard]] bool has_said_goodbye() const { return has_said_goodbye_; }

  void say_goodbye(Instant deadline);
  void pass_on(std::string_view encoded_cause);
  void close() {
    socket_ = {};
    streams_.reset();
  }

  void add_bytes(Activity& activity) const {
    activity.bytes_sent += sent_.total();
    activity.bytes_received += received_.total();
  }

  /// Asks the socket, since the caller's thread may be held up anywhere. Safe from any thread, until `close`.
  [[nodiscard]] LinkTraffic traffic() const;

 private:
  /// Returns the errno value of a failure.
  int write_some(bool& moved);
  void reset_on_close(bool resets);
  // The connection that carries the next bytes, and how many at most.
  Streams::Turn turn_to_send();
  Streams::Turn turn_to_receive();
  void watch(int socket, short events, std::vector<pollfd>& watched, Duration& limit);
  void accept_header(std::span<const std::byte> body_so_far);
  [[nodiscard]] std::string peek_all() const;
  /// `stream` starts with a header. Throws if it holds a cause, and returns whether it holds a goodbye.
  [[nodiscard]] bool find_goodbye(std::string_view stream) const;
  [[nodiscard]] bool find_goodbye_ahead() const;
  [[noreturn]] void reject_header(std::span<const std::byte> body_so_far) const;
  [[noreturn]] void report_broken(int error_number, int connection) const;
  /// Empty for the first connection.
  [[nodiscard]] std::string stream_host(int connection) const;

  int rank_;
  Descriptor socket_;
  /// The most that one system call sends.
  std::size_t turn_bytes_;
  std::optional<Streams> streams_;
  /// Nothing wakes a sleeper when streams have been made. It looks more and more rarely, since the peer may be late.
  Duration between_looks_ = std::chrono::microseconds(200);

  MessageHeader outgoing_{};
  std::size_t header_unsent_ = 0;
  std::span<const std::byte> body_unsent_{};
  std::size_t body_held_ = 0;

  MessageHeader expected_{};
  MessageHeader incoming_{};
  std::size_t header_missing_ = 0;
  std::size_t body_missing_ = 0;
  bool has_said_goodbye_ = false;
  bool resets_on_close_ = false;

  RelaxedCounter sent_;
  RelaxedCounter received_;
  /// The connections of the last tries to send and to receive; -1 for a stream that has yet to be made.
  std::atomic<int> output_{-1};
  std::atomic<int> input_{-1};
  std::atomic<bool> awaited_{};
  std::atomic<bool> blocked_{};
};

}  // namespace rallypoint::detail
