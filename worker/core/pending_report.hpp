#pragma once

#include "common/base/limits.hpp"
#include "common/protocol/messages.hpp"
#include "worker/core/tracker_outage.hpp"

namespace rallypoint::detail {

/// A failure that the tracker has been asked to confirm or correct.
struct PendingReport {
  wire::Message message;
  /// What stands if it does not.
  Failure local_cause;
  Instant time;

  /// The other kind of report is a symptom.
  [[nodiscard]] bool is_abort() const { return std::holds_alternative<wire::Abort>(message); }

  /// When `local_cause` stands. `answer_time` is how long the tracker may be silent.
  [[nodiscard]] Instant deadline(const TrackerOutage& outage, Instant last_contact, Duration answer_time) const {
    // A peer that has closed its link may say why on its control connection.
    if (outage.is_on()) return std::max(outage.end_of_grace(), time + std::chrono::milliseconds(is_abort() ? 0 : 100));
    // A tracker that answers heartbeats is still at work on it, however many workers it has to hear.
    return std::min(std::max(time, last_contact) + answer_time, time + 3 * limits::answer_time);
  }
};

}  // namespace rallypoint::detail
