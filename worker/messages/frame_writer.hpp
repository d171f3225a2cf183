#pragma once

#include <array>
#include <cstddef>
#include <list>
#include <span>
#include <string_view>

#include "worker/messages/envelope.hpp"
#include "worker/messages/transfer.hpp"
#include "worker/transport/pipe.hpp"

namespace rallypoint::detail {

/// The frames on their way into one pipe, which may not exist yet. Short frames are copied if they must wait. Long
/// messages go from their senders' buffers, in parts, and let the short frames pass in between.
class FrameWriter {
 public:
  void attach(Pipe* pipe) { pipe_ = pipe; }

  void write(Envelope envelope, std::span<const std::byte> body = {}, std::string_view label = {},
             std::string_view layout = {});
  void write_in_parts(Transfer& send) { long_sends_.push_back(&send); }

  /// Returns how many bytes it wrote. If that completes a long send, `completed` is set.
  std::size_t write_some(Transfer*& completed);
  [[nodiscard]] bool is_empty() const { return backlog_.empty() && long_sends_.empty(); }
  /// Of the bytes that the pipe has taken.
  [[nodiscard]] std::uint64_t total() const { return total_; }

 private:
  static constexpr std::size_t aligned_head_bytes = 64;

  /// Drops what it has written from the front of the two.
  std::size_t write_from(std::span<const std::byte>& head, std::span<const std::byte>& body);
  std::size_t write_backlog();
  void begin_part(Transfer& send);
  [[nodiscard]] bool is_in_part() const { return !part_head_.empty() || !part_body_.empty(); }

  Pipe* pipe_ = nullptr;
  std::uint64_t total_ = 0;
  Bytes backlog_;
  std::size_t backlog_written_ = 0;
  std::list<Transfer*> long_sends_;
  std::array<std::byte, aligned_head_bytes> part_envelope_{};
  // What is left of the part that has been begun.
  std::span<const std::byte> part_head_;
  std::span<const std::byte> part_body_;
};

}  // namespace rallypoint::detail
