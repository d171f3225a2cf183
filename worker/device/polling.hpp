#pragma once

#include "common/base/time.hpp"
#include "worker/backend/backend.hpp"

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

/// The thread that called the communicator, and what may end its waits.
struct CallingThread {
  Backend& backend;
  const WorkerConfig& config;

  void raise_if_failed() const;

  /// False if `done()` is still false after `limit`. Throws as soon as the group fails or the user interrupts.
  template <class Done>
  [[nodiscard]] bool wait(Duration limit, const Done& done) const {
    Duration last_asked{};
    for (PollBackoff backoff; !done(); backoff.pause()) {
      raise_if_failed();
      if (backoff.waited() >= limit) return false;
      if (backoff.waited() - last_asked < std::chrono::milliseconds(50)) continue;
      last_asked = backoff.waited();
      raise_if_interrupted();
    }
    return true;
  }

 private:
  void raise_if_interrupted() const;
};

/// Ends the job with an error that this rank met on its GPU, and returns the group's verdict.
Failure report_device_error(Backend& backend, const Error& error);

}  // namespace rallypoint::detail
