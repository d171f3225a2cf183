#include "common/base/time.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace rallypoint::detail {
namespace {

// Ordinary scheduling delay, which must count or every deadline would drift.
constexpr std::chrono::milliseconds lateness_allowed{100};

}  // namespace

std::string describe(Duration duration) {
  const double seconds = Seconds(duration).count();
  const double scale = seconds < 1 ? 1000 : 10;
  return fmt::format("{:g} s", std::round(seconds * scale) / scale);
}

Instant AwakeClock::now(Instant monotonic) {
  if (last_monotonic_ != Instant{}) awake_ += std::min(monotonic - last_monotonic_, interval_ + lateness_allowed);
  last_monotonic_ = monotonic;
  return awake_;
}

}  // namespace rallypoint::detail
