#pragma once

#include <algorithm>

#include "common/base/time.hpp"

namespace rallypoint::detail {

/// How long a worker has been without a tracker. A new tracker does not end that until it has taken over the group.
class TrackerOutage {
 public:
  void begin(Instant last_contact) { since_ = std::min(since_, last_contact); }
  void end() { since_ = never; }
  void note_need(Instant now) { needed_since_ = now; }

  [[nodiscard]] bool is_on() const { return since_ != never; }
  /// When the workers begin to watch each other. That is well before a silent tracker is given up, so that a host
  /// which took both it and a peer is named sooner.
  [[nodiscard]] Instant monitoring_time(Instant last_contact, Duration heartbeat_timeout) const {
    return is_on() ? since_ + std::chrono::milliseconds(200) : last_contact + heartbeat_timeout / 2;
  }
  /// Until then the tracker may still come back to name a cause. The connections to the peers are up by then.
  [[nodiscard]] Instant end_of_grace() const { return since_ + std::chrono::seconds(1); }
  /// For a worker that cannot go on without a tracker.
  [[nodiscard]] Instant deadline(Duration rejoin_timeout) const { return needed_since_ + rejoin_timeout; }

 private:
  Instant since_ = never;
  Instant needed_since_{};
};

}  // namespace rallypoint::detail
