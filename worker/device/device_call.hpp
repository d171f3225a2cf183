#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "common/base/time.hpp"
#include "common/protocol/call.hpp"

namespace rallypoint::detail {

/// A collective on device buffers, all of whose sizes are known. It holds nothing of the caller's stack, so a thread
/// that is stuck with it may be left behind.
struct DeviceCall {
  struct ListItem {
    std::span<std::byte> bytes;
    DataType type;
  };

  Call call{};
  Duration timeout = forever;
  void* stream = nullptr;
  /// Empty for allreduce and broadcast, which work in place on `output`. In a rooted call, what a rank lacks
  /// is empty.
  std::span<const std::byte> input{};
  std::span<std::byte> output{};
  /// Bytes of each rank's block, where they may differ: of an allgatherv's output, or a reduce_scatter's input.
  std::vector<std::size_t> block_sizes{};
  /// For the allreduce of a list under NCCL, in place of `output`.
  std::vector<ListItem> list{};
};

}  // namespace rallypoint::detail
