#include "worker/api/checkpoint.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <utility>

namespace rallypoint {
namespace {

/// Appends `source` to `target` and hashes it, in pieces that the cache holds, so that memory is read only once.
std::uint64_t append_and_hash(Bytes& target, std::span<const std::byte> source) {
  constexpr std::size_t piece_size = 64U << 10U;
  XXH3_state_t hash{};
  XXH3_64bits_reset(&hash);
  while (!source.empty()) {
    const std::span piece = source.first(std::min(piece_size, source.size()));
    target.insert(target.end(), piece.begin(), piece.end());
    XXH3_64bits_update(&hash, piece.data(), piece.size());
    source = source.subspan(piece.size());
  }
  return std::max<std::uint64_t>(XXH3_64bits_digest(&hash), 1);
}

}  // namespace

// The old bytes go once the new room is reserved, but before its pages are touched.
void Checkpoint::make_room(std::size_t size) {
  if (state_.capacity() >= size) return state_.clear();
  Bytes room;
  room.reserve(size);
  state_ = std::move(room);
}

void Checkpoint::advance(std::span<const std::byte> state, bool with_digest) {
  if (!with_digest) return adopt(state, version_ + 1, 0);
  make_room(state.size());
  digest_ = append_and_hash(state_, state);
  ++version_;
}

void Checkpoint::add_digest() {
  if (version_ != 0 && digest_ == 0) digest_ = std::max<std::uint64_t>(XXH3_64bits(state_.data(), state_.size()), 1);
}

void Checkpoint::adopt(std::span<const std::byte> state, std::uint64_t version, std::uint64_t digest) {
  make_room(state.size());
  state_.assign(state.begin(), state.end());
  version_ = version;
  digest_ = digest;
}

}  // namespace rallypoint
