#include "worker/algorithms/grid.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "common/base/byte_units.hpp"
#include "worker/algorithms/choice.hpp"

namespace rallypoint::detail {
namespace {

constexpr std::size_t shortest_share_bytes = 32 * kibibyte;

}  // namespace

Grid::Grid(const Placement& placement, std::shared_ptr<Team> host, std::shared_ptr<Team> rail)
    : placement_(placement), host_(std::move(host)), rail_(std::move(rail)) {}

bool Grid::fits(std::size_t bytes) const {
  const int ranks = placement_.world_size;
  return ranks > 1 && ranks == placement_.rails * placement_.hosts.shape.size && bytes / ranks >= shortest_share_bytes;
}

void Grid::learn_ranks(std::span<const int> positions) {
  if (!ranks_.empty()) return;
  ranks_.resize(positions.size());
  for (int rank = 0; rank < std::ssize(positions); ++rank) ranks_[positions[rank]] = rank;
}

template <class Byte>
std::span<Byte> Grid::share(std::span<Byte> all, Bounds offsets, int host, int rail) const {
  const int rank = ranks_[host * placement_.rails + rail];
  return between(all, offsets[rank], offsets[rank + 1]);
}

void Grid::allgather(ByteSpan all, Bounds offsets, std::span<const int> positions) {
  learn_ranks(positions);
  const int hosts = placement_.hosts.shape.size;
  shares_.clear();
  for (int host = 0; host < hosts; ++host) shares_.push_back(share(all, offsets, host, placement_.local.member));
  rail_->allgather_shares(shares_);
  for (int host = 0; host < hosts; ++host) {
    shares_.clear();
    for (int rail = 0; rail < placement_.rails; ++rail) shares_.push_back(share(all, offsets, host, rail));
    host_->allgather_shares(shares_);
  }
}

std::size_t Grid::slice_bytes() const {
  if (!rail_) return chunk_bytes;
  // Only a rank that is not alone on its host holds a subtotal for every host.
  const std::size_t held = host_ ? placement_.hosts.shape.size : 2;
  return std::max(chunk_bytes, window_between_hosts(placement_.world_size) / held / kibibyte * kibibyte);
}

void Grid::reduce_scatter(std::span<const std::byte> all, Bounds offsets, std::span<const int> positions, ByteSpan mine,
                          Reduction reduction) {
  learn_ranks(positions);
  const int hosts = placement_.hosts.shape.size;
  const std::size_t slice = slice_bytes();
  std::size_t longest = 0;
  for (int rank = 0; rank < placement_.world_size; ++rank)
    longest = std::max(longest, offsets[rank + 1] - offsets[rank]);
  const bool lies_on_another_share = mine.data() != all.data() + offsets[placement_.rank] &&
                                     std::less_equal{}(all.data(), static_cast<const std::byte*>(mine.data())) &&
                                     std::less{}(static_cast<const std::byte*>(mine.data()), all.data() + all.size());
  const ByteSpan subtotals = room_in(subtotals_, host_ && rail_ ? hosts * std::min(slice, longest) : 0);

  for (std::size_t offset = 0; offset < longest; offset += slice) {
    const ByteSpan target = clip(mine, offset, slice);
    const ByteSpan result = lies_on_another_share ? room_in(held_result_, target.size()) : target;
    rail_terms_.clear();
    for (int host = 0; host < hosts; ++host) {
      host_terms_.clear();
      for (int rail = 0; rail < placement_.rails; ++rail) {
        host_terms_.push_back(clip(share(all, offsets, host, rail), offset, slice));
      }
      std::span<const std::byte>& term = rail_terms_.emplace_back(host_terms_[placement_.local.member]);
      if (!host_) continue;
      const ByteSpan subtotal = rail_ ? subtotals.subspan(host * (subtotals.size() / hosts), term.size()) : result;
      host_->reduce_terms(host_terms_, subtotal, rail_ ? reduction.unfinished() : reduction);
      term = subtotal;
    }
    if (rail_) rail_->reduce_terms(rail_terms_, result, reduction);
    copy_bytes(target.data(), result.data(), target.size());
  }
}

}  // namespace rallypoint::detail
