#pragma once

#include <algorithm>
#include <optional>

#include "common/base/limits.hpp"
#include "common/base/time.hpp"
#include "worker/core/back_off.hpp"

namespace rallypoint::detail {

/// Decides how long one end of a link keeps trying to make it. An outage that the heartbeats would outlast must not
/// count as an unreachable peer.
class LinkAttempts {
 public:
  LinkAttempts(Duration heartbeat_timeout, Instant start)
      : limit_(heartbeat_timeout == forever ? limits::answer_time : heartbeat_timeout), start_(start) {}

  /// For connecting, and again for the handshake.
  [[nodiscard]] Duration attempt_time() const {
    return std::clamp<Duration>(limit_ / 3, std::chrono::seconds(1), limits::handshake_time);
  }

  /// For the dialler, when an attempt has failed: the rest before the next, or nothing if it is time to give up.
  std::optional<Duration> on_failure(Instant now) {
    // A flood of strangers can push one of our handshakes out, and a suspension can use up its time.
    constexpr int fewest = 3;
    if (++failures_ >= fewest && now - start_ >= limit_) return {};
    const auto seed = static_cast<std::uint64_t>(start_.time_since_epoch().count());
    return back_off(failures_ - 1, std::chrono::milliseconds(250), seed);
  }

  /// For the acceptor. It waits longer than any dialler does, whose report says more.
  [[nodiscard]] bool has_waited_too_long(Instant now) const { return now - start_ >= limit_ + 6 * attempt_time(); }

 private:
  Duration limit_;
  Instant start_;
  int failures_ = 0;
};

}  // namespace rallypoint::detail
