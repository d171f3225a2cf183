#pragma once

#include <algorithm>
#include <chrono>

#include "common/base/time.hpp"

namespace rallypoint::detail {

/// Learns how to wait. A wait spins, then yields, then sleeps, and no fixed mix of those is safe: spinning is fastest
/// while the peer has a CPU of its own, yielding while it needs ours, and sleeping when the wait is long or a yield
/// would hand a whole time slice to a stranger.
class WaitPolicy {
 public:
  [[nodiscard]] int spins() const { return spins_; }
  void spin_succeeded() { spins_ = std::min(most_spins, spins_ + 8); }
  void spin_failed() { spins_ -= spins_ / 8; }

  /// How often a wait may yield before it sleeps.
  [[nodiscard]] int yields(Instant now) const { return now < no_yields_until_ ? 0 : yields_; }

  void yielded(Duration took, Instant now) {
    if (took < time_slice) {
      quick_yields_ = std::min(quick_yields_ + 1, enough_quick_yields);
      return;
    }
    // Each try costs a time slice, so the longer the stranger stays, the more rarely we try.
    pause_ = quick_yields_ == enough_quick_yields ? shortest_pause : std::min(4 * pause_, longest_pause);
    no_yields_until_ = now + pause_;
    quick_yields_ = 0;
  }

  /// A short sleep shows that more yields would have paid, and a long one that they only burnt CPU time.
  void slept(Duration took) { yields_ = std::clamp(took < short_sleep ? 2 * yields_ : yields_ / 2, 16, most_yields); }

 private:
  static constexpr int most_spins = 256;
  static constexpr int most_yields = 512;
  static constexpr int enough_quick_yields = 32;
  static constexpr Duration time_slice = std::chrono::milliseconds(1);
  static constexpr Duration short_sleep = std::chrono::microseconds(300);
  static constexpr Duration shortest_pause = std::chrono::milliseconds(1);
  static constexpr Duration longest_pause = std::chrono::milliseconds(500);

  int spins_ = most_spins;
  int yields_ = most_yields / 8;
  int quick_yields_ = enough_quick_yields;
  Duration pause_ = shortest_pause;
  Instant no_yields_until_{};
};

}  // namespace rallypoint::detail
