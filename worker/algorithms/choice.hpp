#pragma once

#include <algorithm>
#include <cstddef>

#include "common/base/byte_units.hpp"
#include "worker/algorithms/schedule.hpp"

namespace rallypoint::detail {

/// What arrives is reduced in chunks of this size, while it is still in the cache. A step that reduces into the very
/// parts that it sends must fit in one chunk.
inline constexpr std::size_t chunk_bytes = 256 * kibibyte;

/// How much a call that goes through scratch memory takes at a time between hosts. Each step of its ring moves one
/// rank's part of that, and then waits out the delay of a link.
inline std::size_t window_between_hosts(int world_size) { return std::clamp(world_size, 8, 32) * mebibyte; }

enum class Pattern { allreduce, reduce, broadcast, unchecked_broadcast, allgather, reduce_scatter };

struct Choice {
  Algorithm algorithm = nullptr;
  /// The algorithm is run on one block of this size after another. Allgathers and reduce-scatters take no blocks.
  std::size_t block_bytes = 0;
};

/// Depends only on what all members know, so all choose alike. `bytes` is the size of the whole buffer.
Choice choose(Pattern pattern, const TeamShape& team, std::size_t bytes);

}  // namespace rallypoint::detail
