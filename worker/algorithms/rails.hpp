#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "common/topology/topology.hpp"
#include "worker/algorithms/level.hpp"
#include "worker/algorithms/wide_block.hpp"

namespace rallypoint::detail {

/// Takes a long block between hosts on all rails at once. Each host cuts the block into a part for each rail, so its
/// ranks share the reducing and the sending, and its link carries several flows.
class Rails {
 public:
  /// `levels` are those within the host. `rail` is null for a rank that is on none.
  Rails(const Placement& placement, std::vector<Level> levels, std::shared_ptr<Team> rail);

  /// The same on all ranks. A short block does better on the first rail alone, in fewer messages.
  [[nodiscard]] bool are_worth_it(std::size_t bytes) const;

  void allreduce(ByteSpan block, Reduction reduction);
  void allreduce(ByteSpan block, const WideBlock& wide);
  /// `source` is the root's position.
  void unchecked_broadcast(ByteSpan block, int source, int source_host);

 private:
  /// A host's rails are all in the lowest team of its leader.
  [[nodiscard]] bool is_in_first_team() const { return placement_.local.member < levels_.front().size(); }
  /// For the first team. Members beyond the rails get nothing.
  Bounds cut(ByteSpan block, Reduction reduction);
  [[nodiscard]] ByteSpan own_part(ByteSpan block, Reduction reduction) const;
  /// Leaves the host's subtotal of each part with that part's rail.
  void reduce_onto_rails(ByteSpan block, Reduction reduction);
  /// Gives every rank of the host what the rails hold.
  void gather_from_rails(ByteSpan block, Reduction reduction);

  const Placement& placement_;
  std::vector<Level> levels_;
  std::shared_ptr<Team> rail_;
  std::vector<std::size_t> bounds_;
};

}  // namespace rallypoint::detail
