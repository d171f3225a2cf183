#pragma once

#include <algorithm>

#include "worker/transport/waiter.hpp"

namespace rallypoint::detail {

/// Learns how long to spin for a message in shared memory. An answer comes only after the peer's copying, which takes
/// longer than any step of a collective, and a yield in between would cost as much again.
class LongSpin {
 public:
  /// Asks `ready`, which must be cheap, for some tens of microseconds at most.
  bool until(const auto& ready) {
    // Short spins that fail would never show that a longer one has begun to pay.
    const int limit = ++failures_ % failures_between_trials == 0 ? most_spins : spins_;
    for (int spins = 0; spins < limit; ++spins, relax_cpu()) {
      if (!ready()) continue;
      --failures_;
      spins_ = std::clamp(2 * spins, spins_, most_spins);
      return true;
    }
    spins_ -= spins_ / 4;
    return false;
  }

 private:
  static constexpr int most_spins = 2048;
  static constexpr unsigned failures_between_trials = 64;

  int spins_ = most_spins;
  unsigned failures_ = 0;
};

}  // namespace rallypoint::detail
