#pragma once

#include <cstdint>

namespace rallypoint::detail {

/// Folds `value` into a running hash. For a given `hash` no two values collide.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
  hash = (hash ^ hash >> 32U) * 0xd6e8feb86659fd93U;
  return hash ^ hash >> 29U;
}

}  // namespace rallypoint::detail
