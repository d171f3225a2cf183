#pragma once

#include "worker/device/device_caller.hpp"

namespace rallypoint::detail {

/// Paces one polling loop. Neither NCCL nor CUDA offers a wait that can be interrupted.
class PollBackoff {
 public:
  PollBackoff();
  /// Time awake since construction, as of the last `pause`.
  [[nodiscard]] Duration waited() const { return waited_; }
  /// Yields at first, since most waits are over in microseconds; then sleeps ever longer, up to a few milliseconds.
  void pause();

 private:
  AwakeClock clock_;
  Instant start_;
  Duration waited_{};
};

/// For a short wait that nothing may end early.
bool holds_within(Duration limit, const auto& condition) {
  for (PollBackoff backoff; !condition() && backoff.waited() < limit;) backoff.pause();
  return condition();
}

/// `CallingThread::wait` for a condition that must be polled.
[[nodiscard]] bool poll_until(const DeviceCaller& caller, Duration limit, const auto& is_done) {
  Countdown countdown(limit);
  PollBackoff backoff;
  return caller.wait(countdown, [&] {
    for (const Duration end = backoff.waited() + std::min<Duration>(limit, wait_slice); !is_done(); backoff.pause()) {
      if (backoff.waited() >= end || caller.backend.failure()) return false;
    }
    return true;
  });
}

/// Ends the job with an error that this rank met on its GPU, and returns the job's verdict.
Failure report_device_error(const Group& group, const Error& error);

}  // namespace rallypoint::detail
