#include "worker/algorithms/rails.hpp"

#include <algorithm>
#include <utility>

#include "common/base/byte_units.hpp"

namespace rallypoint::detail {
namespace {

constexpr std::size_t shortest_part_bytes = 64 * kibibyte;

}  // namespace

Rails::Rails(const Placement& placement, std::vector<Level> levels, std::shared_ptr<Team> rail)
    : placement_(placement), levels_(std::move(levels)), rail_(std::move(rail)) {}

bool Rails::are_worth_it(std::size_t bytes) const {
  return placement_.hosts.shape.size > 1 && placement_.rails > 1 && bytes >= placement_.rails * shortest_part_bytes;
}

Bounds Rails::cut(ByteSpan block, Reduction reduction) {
  bounds_.assign(levels_.front().starts.size(), block.size());
  for (int rail = 0; rail < placement_.rails; ++rail)
    bounds_[rail] = reduction.cut(block.size(), rail, placement_.rails);
  return bounds_;
}

ByteSpan Rails::own_part(ByteSpan block, Reduction reduction) const {
  const auto start_of = [&](int rail) { return reduction.cut(block.size(), rail, placement_.rails); };
  return between(block, start_of(placement_.local.member), start_of(placement_.local.member + 1));
}

void Rails::reduce_onto_rails(ByteSpan block, Reduction reduction) {
  const Level& lowest = levels_.front();
  if (lowest.size() == placement_.local_world_size) {
    return lowest.team->reduce_scatter(block, cut(block, reduction), reduction);
  }
  for (const Level& level : levels_) level.team->reduce(block, reduction);
  if (is_in_first_team()) lowest.team->unchecked_broadcast(block, 0);
}

void Rails::gather_from_rails(ByteSpan block, Reduction reduction) {
  const std::size_t gathering = is_in_first_team() ? 1 : 0;
  if (is_in_first_team()) levels_.front().team->allgather(block, cut(block, reduction));
  for (std::size_t height = levels_.size(); height > gathering;) levels_[--height].team->unchecked_broadcast(block, 0);
}

void Rails::allreduce(ByteSpan block, Reduction reduction) {
  reduce_onto_rails(block, reduction.unfinished());
  if (rail_) rail_->allreduce(own_part(block, reduction), reduction);
  gather_from_rails(block, reduction);
}

void Rails::allreduce(ByteSpan block, const WideBlock& wide) {
  const Reduction in_short_floats{.element_size = 2};
  reduce_onto_rails(wide.copy(), WideBlock::float32_sum());
  if (rail_) wide.part(own_part(block, in_short_floats)).allreduce(*rail_);
  gather_from_rails(block, in_short_floats);
}

void Rails::unchecked_broadcast(ByteSpan block, int source, int source_host) {
  const bool is_from_here = source_host == placement_.hosts.member;
  if (is_from_here) {
    for (const Level& level : levels_) {
      if (level.covers(source)) level.team->unchecked_broadcast(block, level.member_for(source));
    }
    for (std::size_t height = levels_.size(); height > 0;) {
      const Level& level = levels_[--height];
      if (!level.covers(source)) level.team->unchecked_broadcast(block, 0);
    }
  }
  if (rail_) rail_->unchecked_broadcast(own_part(block, {}), source_host);
  if (!is_from_here) gather_from_rails(block, {});
}

}  // namespace rallypoint::detail
