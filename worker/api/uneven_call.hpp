#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "worker/group/group.hpp"

namespace rallypoint::detail {

/// The steps of a call that finds out how much each rank sends to this one. They give those sizes.
class UnevenCall {
 public:
  using Sizes = std::vector<std::size_t>;

  /// Checks the layout. `operation` has its kind, root and input. `sizes_sent` is by rank, and empty in a gather.
  UnevenCall(const CallOptions& options, Operation& operation, Sizes sizes_sent = {});

  // One of these says where the result goes, unless this rank gets none.
  void receive_into(const Allocator& allocate);
  /// `sizes` is by rank.
  void receive_into(std::span<std::byte> output, Sizes sizes);

  Sizes operator()(Group& group, Operation& operation) const;

 private:
  void expect_known_sizes(Group& group, const Call& call, const Sizes& found) const;

  StatedLayout layout_;
  std::size_t row_size_;
  std::optional<Cuda> cuda_;
  Sizes sizes_sent_;
  Allocator allocate_;
  std::span<std::byte> output_;
  Sizes known_sizes_;
};

}  // namespace rallypoint::detail
