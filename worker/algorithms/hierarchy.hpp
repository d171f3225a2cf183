#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "common/topology/topology.hpp"
#include "worker/algorithms/block_calls.hpp"
#include "worker/algorithms/grid.hpp"
#include "worker/algorithms/level.hpp"
#include "worker/algorithms/rails.hpp"
#include "worker/group/operation.hpp"

namespace rallypoint::detail {

/// Builds the group's collectives from those of its teams. Each goes up through the teams' first members, across the
/// top team, and down again, so every rank hears every other. Long buffers go by `Rails` or the `Grid` instead, which
/// share the work among a host's ranks.
class Hierarchy {
 public:
  /// `levels` runs upwards within the host, as far as this rank goes, and leaves out teams of one. `rail` may be null.
  Hierarchy(Placement placement, std::vector<Level> levels, const std::shared_ptr<Team>& rail,
            std::unique_ptr<Shuffler> shuffler);
  Hierarchy(const Hierarchy&) = delete;
  Hierarchy& operator=(const Hierarchy&) = delete;

  void perform(const Operation& operation);
  /// By rank. The first time, it is a step of the current call.
  std::span<const int> positions() {
    learn_positions();
    return positions_;
  }

 private:
  void climb(const auto& up, const auto& across, const auto& down);
  [[nodiscard]] bool spans_hosts() const { return placement_.hosts.shape.size > 1; }
  void learn_positions();

  /// Gives `reduce` the way to reduce that suits the call: a Reduction or a ShortFloatSum.
  void reduce_as(const Operation& operation, const auto& reduce);
  void allreduce(ByteSpan data, Reduction reduction);
  void allreduce(ByteSpan data, const ShortFloatSum& sum);
  void broadcast(ByteSpan data, int root);
  void allreducev(Bytes& value, const Merge& merge);
  void allgatherv(const Operation& operation);
  // These take each rank's share of the buffer from `rank_offsets_`.
  void allgather(std::span<const std::byte> mine, ByteSpan all);
  void reduce_scatter(std::span<const std::byte> all, ByteSpan mine, Reduction reduction);
  void reduce_scatter(std::span<const std::byte> all, ByteSpan mine, const ShortFloatSum& sum);
  void reduce_scatter_in_windows(std::span<const std::byte> all, ByteSpan mine, std::size_t element_size,
                                 const auto& reduction);

  void set_rank_offsets(const auto& size_of_rank);
  void for_each_window(std::size_t element_size, const auto& visit);
  Bounds bounds_in(const Level& level, Bounds by_position);
  void allgather_by_position(ByteSpan data, Bounds by_position);
  void reduce_scatter_by_position(ByteSpan data, Bounds by_position, Reduction reduction);
  void reduce_scatter_by_position(ByteSpan data, Bounds by_position, const ShortFloatSum& sum);

  Placement placement_;
  Rails rails_;
  Grid grid_;
  /// Those within the host, and on its leader the first rail above them.
  std::vector<Level> levels_;
  BlockCalls block_calls_;
  /// By rank. Empty until a collective needs it.
  std::vector<int> positions_;
  /// The position of each host's leader, and then the size of the group. Learnt with `positions_`.
  std::vector<int> host_starts_;

  // Kept between calls, so that a call allocates nothing.
  std::vector<std::size_t> rank_offsets_;
  std::vector<std::size_t> window_offsets_;
  std::vector<std::size_t> bounds_;
  Bytes window_;
  Bytes wide_;
};

}  // namespace rallypoint::detail
