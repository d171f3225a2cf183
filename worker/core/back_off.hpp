#pragma once

#include <algorithm>
#include <cstdint>

#include "common/base/hash.hpp"
#include "common/base/time.hpp"

namespace rallypoint::detail {

/// The rest after so many failed attempts: it doubles from 10 ms up to `longest`. The jitter, which follows from
/// `seed`, keeps a thousand workers from calling in step.
inline Duration back_off(int attempts, Duration longest, std::uint64_t seed) {
  const Duration doubled = std::chrono::milliseconds(10U << static_cast<unsigned>(std::min(attempts, 10)));
  const Duration ceiling = std::min(doubled, longest);
  return ceiling / 2 + ceiling / 2048 * static_cast<int>(mix(seed, static_cast<std::uint64_t>(attempts)) % 1024);
}

}  // namespace rallypoint::detail
