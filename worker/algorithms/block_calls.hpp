#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "worker/algorithms/shuffler.hpp"
#include "worker/group/operation.hpp"

namespace rallypoint::detail {

/// Gathers, scatters and all-to-alls, which differ only in who has a block for whom.
class BlockCalls {
 public:
  /// A step of the current call, which reduces all ranks' words in place.
  using ReduceWords = std::function<void(std::span<std::uint64_t>, Op)>;

  BlockCalls(int rank, int size, std::unique_ptr<Shuffler> shuffler, ReduceWords reduce);

  void perform_even(const Operation& operation);
  void perform_uneven(const Operation& operation);

 private:
  [[nodiscard]] bool has_block(const Call& call, int from, int to) const;
  /// The blocks lie end to end in rank order. Each function gives a block's size by the other rank.
  void move(const Call& call, std::span<const std::byte> input, const auto& size_to, std::byte* output,
            const auto& size_from);
  std::size_t exchange_sizes(const Operation& operation);

  int rank_;
  int size_;
  std::unique_ptr<Shuffler> shuffler_;
  ReduceWords reduce_;
  // Kept between calls, so that a call allocates nothing.
  Blocks blocks_;
  std::vector<std::size_t> sizes_sent_;
  std::vector<std::size_t> sizes_received_;
};

}  // namespace rallypoint::detail
