#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "worker/group/operation.hpp"

namespace rallypoint::detail {

/// Of the type, and of the shape, that an allgatherv states.
inline constexpr std::size_t max_layout_bytes = 1U << 20U;

/// A step of the current call, which adds up all ranks' words in place.
using SumWords = std::function<void(std::span<std::uint64_t>)>;

/// Fills `others_layout`, where it is asked for, with the type of the lowest rank that states one, and the shape
/// likewise.
void share_layout(const Operation& operation, int rank, int world_size, const SumWords& sum);

/// The first half of an allgatherv, on any backend: fills `sizes` and `others_layout`, and returns the room that
/// `allocate` gives. It takes one step, and up to two more if some rank asks for the layout.
std::span<std::byte> exchange_sizes(const Operation& operation, int rank, int world_size, const SumWords& sum);

}  // namespace rallypoint::detail
