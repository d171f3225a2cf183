#pragma once

#include <cstdint>
#include <utility>

#include "common/base/time.hpp"

namespace rallypoint::detail {

/// Decides when a call has stalled and when it has timed out, from occasional looks at it.
class CallProgress {
 public:
  CallProgress(Duration timeout, Instant start)
      : timeout_(timeout), start_(start), last_move_(start), last_look_(start) {}

  /// `bytes_moved` is any count that grows while the call makes progress.
  void look(Instant now, std::uint64_t bytes_moved) {
    if (std::exchange(bytes_moved_, bytes_moved) != bytes_moved) last_move_ = last_look_;
    last_look_ = now;
  }

  [[nodiscard]] bool is_stalled() const { return last_look_ - last_move_ >= stall_time; }
  [[nodiscard]] bool has_timed_out() const { return last_look_ - start_ >= timeout_; }

 private:
  static constexpr std::chrono::milliseconds stall_time{250};

  Duration timeout_;
  Instant start_;
  Instant last_move_;
  Instant last_look_;
  std::uint64_t bytes_moved_ = 0;
};

}  // namespace rallypoint::detail
