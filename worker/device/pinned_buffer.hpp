#pragma once

#include <cstddef>

#include "worker/device/gpu.hpp"

namespace rallypoint::detail {

/// Pinned host memory for one staged call, borrowed from a pool. The pool never shrinks, since freeing pinned memory
/// waits for all work on the GPU, which after a failure may never end.
class PinnedBuffer {
 public:
  static constexpr std::size_t chunk_bytes = 2U << 20U;

  /// Room for one chunk.
  struct Slot {
    std::byte* input = nullptr;
    std::byte* output = nullptr;
    /// After the last copy that uses the slot.
    CudaEvent copied{};
  };

  /// `gpu` must be current.
  explicit PinnedBuffer(const Gpu& gpu);
  PinnedBuffer(const PinnedBuffer&) = delete;
  PinnedBuffer& operator=(const PinnedBuffer&) = delete;
  ~PinnedBuffer();

  Slot& slot_for(std::size_t chunk);

 private:
  struct Area;
  Area* area_ = nullptr;
};

}  // namespace rallypoint::detail
