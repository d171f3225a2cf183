#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "common/topology/topology.hpp"
#include "worker/algorithms/team.hpp"

namespace rallypoint::detail {

/// The allgather and reduce-scatter of a group whose ranks form a grid: each is on one host and on one rail. A rank's
/// share travels on its own rail, from and to where it lies in the caller's buffer.
///
/// `offsets` bound the ranks' shares of `all`, and `positions` are by rank.
class Grid {
 public:
  /// Either team is null where it would have one member.
  Grid(const Placement& placement, std::shared_ptr<Team> host, std::shared_ptr<Team> rail);

  /// Whether the group is a grid, and the shares are long enough for a ring. The same on all ranks.
  [[nodiscard]] bool fits(std::size_t bytes) const;

  /// Needs both teams. This rank's share is in place.
  void allgather(ByteSpan all, Bounds offsets, std::span<const int> positions);
  /// `mine` is apart from `all`, or one of its shares: this rank's, or any if they are equal.
  void reduce_scatter(std::span<const std::byte> all, Bounds offsets, std::span<const int> positions, ByteSpan mine,
                      Reduction reduction);

 private:
  void learn_ranks(std::span<const int> positions);
  /// The share of the rank on that host and rail.
  template <class Byte>
  std::span<Byte> share(std::span<Byte> all, Bounds offsets, int host, int rail) const;
  /// Of each share in one round of a reduce-scatter.
  [[nodiscard]] std::size_t slice_bytes() const;

  const Placement& placement_;
  std::shared_ptr<Team> host_;
  std::shared_ptr<Team> rail_;
  /// By position.
  std::vector<int> ranks_;

  // Kept between calls, so that a call allocates nothing.
  std::vector<ByteSpan> shares_;
  std::vector<std::span<const std::byte>> host_terms_;
  std::vector<std::span<const std::byte>> rail_terms_;
  Bytes subtotals_;
  Bytes held_result_;
};

}  // namespace rallypoint::detail
