#include "worker/algorithms/wide_block.hpp"

#include <cstdint>
#include <vector>

#include "common/base/byte_units.hpp"

namespace rallypoint::detail {
namespace {

/// Up to this size the network's delay is the cost of a call, not its bytes.
constexpr std::size_t short_block_bytes = 4 * kibibyte;

/// Each host rounds a total that travels in 16 bits once more. Up to this many lose at most 1/16 of it in bfloat16,
/// which has 8 significant bits, and as much in float16, which has 11. On a ring of 512, ones would add up to 256.
int most_roundings(DataType type) { return type == DataType::bfloat16 ? 16 : 128; }

std::size_t short_floats_in(ByteSpan bytes) { return bytes.size() / 2; }

}  // namespace

WideBlock::WideBlock(ByteSpan block, const ShortFloatSum& sum, Bytes& scratch, int hosts)
    : block_(block),
      sum_(sum),
      wide_(room_in(scratch, 2 * block.size())),
      tries_16_bits_(hosts > 1 && hosts <= most_roundings(sum.type()) && block.size() > short_block_bytes) {
  sum.widen(wide_.data(), block.data(), short_floats_in(block));
}

void WideBlock::reduce(Team& team) const { team.reduce(wide_, float32_sum()); }

WideBlock WideBlock::part(ByteSpan of_block) const {
  WideBlock part = *this;
  part.block_ = of_block;
  part.wide_ = wide_.subspan(2 * (of_block.data() - block_.data()), 2 * of_block.size());
  return part;
}

void WideBlock::allreduce(Team& top) const {
  const std::size_t count = short_floats_in(block_);
  if (tries_16_bits_) {
    sum_.narrow(block_.data(), wide_.data(), count);
    top.allreduce(block_, reduction_of(sum_.type(), Op::sum));
    // All members have the same bits, so they decide alike.
    if (sum_.all_finite(block_.data(), count)) return sum_.finish_narrow(block_.data(), count);
  }
  top.allreduce(wide_, float32_sum());
  sum_.finish(block_.data(), wide_.data(), count);
}

void WideBlock::reduce_scatter(Team& top, Bounds bounds, int self) const {
  const ByteSpan mine = between(block_, bounds[self], bounds[self + 1]);
  const std::size_t count = short_floats_in(mine);
  if (tries_16_bits_) {
    sum_.narrow(block_.data(), wide_.data(), short_floats_in(block_));
    top.reduce_scatter(block_, bounds, reduction_of(sum_.type(), Op::sum));
    std::uint8_t all_finite = sum_.all_finite(mine.data(), count) ? 1 : 0;
    top.allreduce(bytes_of(all_finite), reduction_of(DataType::uint8, Op::min));
    if (all_finite != 0) return sum_.finish_narrow(mine.data(), count);
  }
  std::vector<std::size_t> wide_bounds(bounds.begin(), bounds.end());
  for (std::size_t& bound : wide_bounds) bound *= 2;
  top.reduce_scatter(wide_, wide_bounds, float32_sum());
  sum_.finish(mine.data(), wide_.data() + wide_bounds[self], count);
}

}  // namespace rallypoint::detail
