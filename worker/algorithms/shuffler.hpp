#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "worker/algorithms/team.hpp"

namespace rallypoint::detail {

/// What one rank has for each other, and where what each has for it goes. Both ends know every block's size.
struct Blocks {
  /// By rank. This rank's own are empty.
  std::vector<std::span<const std::byte>> outgoing{};
  std::vector<ByteSpan> incoming{};

  // These are the same on all ranks.
  /// No block between any two ranks is longer.
  std::size_t longest = 0;
  /// Every rank has that much for every other.
  bool is_full = false;
  /// All blocks come from one rank, or go to one.
  bool has_root = false;
};

/// Moves blocks between all ranks of a group, over one transport. A rank returns only when it has heard all others.
class Shuffler {
 public:
  virtual ~Shuffler() = default;
  virtual void shuffle(const Blocks& blocks) = 0;
};

}  // namespace rallypoint::detail
