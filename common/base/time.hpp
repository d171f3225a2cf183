#pragma once

#include <rallypoint/types.hpp>

#include <chrono>
#include <string>

namespace rallypoint::detail {

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::steady_clock::time_point;

/// Stands for "no limit". A century is long enough, and still leaves room to add it to an Instant.
inline constexpr Duration forever = std::chrono::hours(24 * 365 * 100);

/// Stands for "no deadline".
inline constexpr Instant never = Instant::max();

/// A limit as users give it, where zero means none.
inline Duration to_limit(Seconds limit) {
  return limit <= Seconds::zero() || limit >= forever ? forever : std::chrono::ceil<Duration>(limit);
}

/// "0.25 s", "30 s".
std::string describe(Duration duration);

/// A clock that stands still while this process is suspended, which the monotonic clock does not. Its reader says how
/// soon it will look again; time beyond that was not spent running, and must not count against anyone.
class AwakeClock {
 public:
  Instant now(Instant monotonic = std::chrono::steady_clock::now());
  void will_look_within(Duration interval) { interval_ = interval; }

 private:
  Instant last_monotonic_{};
  Instant awake_{};
  Duration interval_{};
};

/// The longest that a waiting caller goes without looking at its deadline and at Ctrl-C.
inline constexpr std::chrono::milliseconds wait_slice{50};

/// A limit on time awake, looked at once in each `wait_slice`. It counts from the first look, so that a short wait
/// reads no clock.
class Countdown {
 public:
  explicit Countdown(Duration limit) : limit_(limit) { clock_.will_look_within(wait_slice); }

  [[nodiscard]] Duration limit() const { return limit_; }
  Duration waited() { return clock_.now() - Instant{}; }
  bool has_run_out() { return waited() >= limit_; }

 private:
  Duration limit_;
  AwakeClock clock_;
};

}  // namespace rallypoint::detail
