#pragma once

#include <optional>
#include <utility>

#include "tracker/core/job_status.hpp"

namespace rallypoint::detail {

/// The job's phase, since when it has been in it, and why.
class JobPhase {
 public:
  void enter(Phase phase, std::optional<Instant> start, std::optional<Failure> cause = {}) {
    phase_ = phase;
    start_ = start;
    cause_ = std::move(cause);
  }
  /// The first phase has no start until somebody arrives.
  void note_arrival(Instant now) { start_ = start_.value_or(now); }
  void restart(Instant now) { start_ = now; }

  bool operator==(Phase phase) const { return phase_ == phase; }
  [[nodiscard]] Phase current() const { return phase_; }
  [[nodiscard]] std::optional<Instant> start() const { return start_; }
  [[nodiscard]] Duration age(Instant now) const { return now - start_.value_or(now); }
  /// Why the newest generation, the attempt or the job ended: set while regrouping or retrying, and once failed.
  [[nodiscard]] const std::optional<Failure>& cause() const { return cause_; }

  [[nodiscard]] bool is_before_ranks() const { return phase_ == Phase::gathering || phase_ == Phase::resuming; }
  [[nodiscard]] bool is_over() const { return phase_ == Phase::succeeded || phase_ == Phase::failed; }
  /// The job is over, or this attempt is.
  [[nodiscard]] bool is_decided() const { return is_over() || phase_ == Phase::retrying; }

 private:
  Phase phase_ = Phase::gathering;
  std::optional<Instant> start_;
  std::optional<Failure> cause_;
};

}  // namespace rallypoint::detail
