#pragma once

#include "common/reduce/short_float_sum.hpp"
#include "worker/algorithms/team.hpp"

namespace rallypoint::detail {

/// A block of a 16-bit sum or mean, with the copy in float32 that teams add.
///
/// Between hosts bytes are dear, so a long block's subtotals travel in 16 bits, unless the hosts are so many that their
/// roundings would spoil the total. An overflow on the way stays in the total as an infinity or a NaN, and then the
/// hosts add their float32 subtotals after all.
class WideBlock {
 public:
  /// The copy is kept in `scratch`.
  WideBlock(ByteSpan block, const ShortFloatSum& sum, Bytes& scratch, int hosts);

  /// Leaves the team's subtotal in the copy of its first member.
  void reduce(Team& team) const;

  /// For a rank that answers for these bytes of the block alone.
  [[nodiscard]] WideBlock part(ByteSpan of_block) const;
  [[nodiscard]] ByteSpan copy() const { return wide_; }
  static Reduction float32_sum() { return reduction_of(DataType::float32, Op::sum); }

  // These two are for the top team, and leave the result in the block.
  void allreduce(Team& top) const;
  void reduce_scatter(Team& top, Bounds bounds, int self) const;

 private:
  ByteSpan block_;
  const ShortFloatSum& sum_;
  ByteSpan wide_;
  bool tries_16_bits_;
};

}  // namespace rallypoint::detail
