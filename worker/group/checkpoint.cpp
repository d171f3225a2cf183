#include "worker/group/checkpoint.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "common/reduce/kernels.hpp"

namespace rallypoint::detail {

// The old bytes go once the new room is reserved, but before its pages are touched.
void Checkpoint::resize(std::size_t size) {
  if (size > capacity_) {
    room_ = std::make_unique_for_overwrite<std::byte[]>(size);
    capacity_ = size;
  }
  size_ = size;
}

void Checkpoint::advance(std::span<const std::byte> state, bool with_digest) {
  if (!with_digest) return adopt(state, version_ + 1, 0);
  resize(state.size());
  digest_ = std::max<std::uint64_t>(fastest_kernels().copy_and_hash(room_.get(), state.data(), size_), 1);
  ++version_;
}

void Checkpoint::adopt(std::span<const std::byte> state, std::uint64_t version, std::uint64_t digest) {
  resize(state.size());
  std::ranges::copy(state, room_.get());
  version_ = version;
  digest_ = digest;
}

void Checkpoint::add_digest() {
  if (version_ != 0 && digest_ == 0) digest_ = std::max<std::uint64_t>(XXH3_64bits(room_.get(), size_), 1);
}

}  // namespace rallypoint::detail
