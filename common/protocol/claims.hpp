#pragma once

#include <cstdint>

#include "common/base/field_list.hpp"

namespace rallypoint::detail {

/// What a rank knows of a call beyond its signature. Zero stands for "unknown", which no hash could express, so these
/// travel as words of their own: a rank adopts those that it lacks from its peers, and passes them on.
struct Claims {
  /// Hashes of the element type and of the shape.
  std::uint64_t type = 0;
  std::uint64_t shape = 0;
  /// The newest checkpoint, and a digest of its bytes.
  std::uint64_t checkpoint_version = 0;
  std::uint64_t checkpoint_digest = 0;

  RP_FIELDS(type, shape, checkpoint_version, checkpoint_digest)
  bool operator==(const Claims&) const = default;

  /// Whether nothing that both know differs.
  [[nodiscard]] constexpr bool agrees_with(const Claims& other) const {
    const auto agree = [](std::uint64_t one, std::uint64_t two) { return one == two || one == 0 || two == 0; };
    return agree(type, other.type) && agree(shape, other.shape) &&
           (checkpoint_version != other.checkpoint_version || checkpoint_digest == other.checkpoint_digest);
  }

  /// Takes on what only `other` knows.
  constexpr void adopt(const Claims& other) {
    if (type == 0) type = other.type;
    if (shape == 0) shape = other.shape;
    if (other.checkpoint_version <= checkpoint_version) return;
    checkpoint_version = other.checkpoint_version;
    checkpoint_digest = other.checkpoint_digest;
  }
};

}  // namespace rallypoint::detail
