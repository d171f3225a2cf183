#pragma once

#include <rallypoint/types.hpp>

#include <bit>
#include <cstddef>
#include <span>

#include "common/reduce/kernels.hpp"

namespace rallypoint::detail {

/// The sum or the mean of buffers of float16 or bfloat16, added in float32 and rounded once. Finite terms overflow only
/// if the result itself does not fit, so never in a mean. Counts are of elements, and nothing needs alignment.
class ShortFloatSum {
 public:
  /// Whether this reduction is one of those.
  static constexpr bool covers(DataType type, Op op) {
    return (type == DataType::float16 || type == DataType::bfloat16) && (op == Op::sum || op == Op::mean);
  }

  ShortFloatSum(DataType type, Op op, int term_count)
      : type_(type),
        kernels_(type == DataType::float16 ? &fastest_kernels().float16 : &fastest_kernels().bfloat16),
        scale_(1.0F / static_cast<float>(std::bit_ceil(static_cast<unsigned>(term_count)))),
        divisor_(op == Op::mean ? term_count : 1) {
    if (!covers(type, op)) refuse_reduction(type, op);
  }

  /// For one who holds all the terms, of which `out` may be one.
  void add_all(std::byte* out, std::span<const std::byte* const> terms, std::size_t count) const {
    kernels_->add_all(out, terms.data(), terms.size(), count, scale_, divisor_);
  }

  // For terms that lie apart: widen each, sum those as float32 in any order, and finish the total.
  void widen(std::byte* wide, const std::byte* term, std::size_t count) const {
    kernels_->widen(wide, term, count, scale_);
  }
  void finish(std::byte* out, const std::byte* wide_total, std::size_t count) const {
    kernels_->narrow(out, wide_total, count, scale_, divisor_);
  }

  // For where bytes are dear: narrow each subtotal, sum those in 16 bits, and finish the total if it is all finite.
  void narrow(std::byte* out, const std::byte* wide_subtotal, std::size_t count) const {
    kernels_->narrow(out, wide_subtotal, count, scale_, 1);
  }
  [[nodiscard]] bool all_finite(const std::byte* values, std::size_t count) const {
    return kernels_->all_finite(values, count);
  }
  void finish_narrow(std::byte* total, std::size_t count) const {
    if (divisor_ != 1) divide(total, count, type_, divisor_);
  }

  [[nodiscard]] DataType type() const { return type_; }

 private:
  DataType type_;
  const ShortFloatKernels* kernels_;
  /// A widened term is shrunk by this power of two, since bfloat16 has all the range of float32. Its 16 further bits
  /// keep that exact for up to 65,536 terms, even the smallest.
  float scale_;
  int divisor_;
};

}  // namespace rallypoint::detail
