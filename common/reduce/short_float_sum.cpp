#include "common/reduce/short_float_sum.hpp"

#include <bit>

#include "common/reduce/kernels.hpp"

namespace rallypoint::detail {

ShortFloatSum::ShortFloatSum(DataType type, Op op, int term_count)
    : type_(type),
      kernels_(type == DataType::float16 ? &fastest_kernels().float16 : &fastest_kernels().bfloat16),
      scale_(1.0F / static_cast<float>(std::bit_ceil(static_cast<unsigned>(term_count)))),
      divisor_(op == Op::mean ? term_count : 1) {
  if (!covers(type, op)) refuse_reduction(type, op);
}

void ShortFloatSum::add_all(std::byte* out, std::span<const std::byte* const> terms, std::size_t count) const {
  kernels_->add_all(out, terms.data(), terms.size(), count, scale_, divisor_);
}

void ShortFloatSum::widen(std::byte* wide, const std::byte* term, std::size_t count) const {
  kernels_->widen(wide, term, count, scale_);
}

void ShortFloatSum::finish(std::byte* out, const std::byte* wide_total, std::size_t count) const {
  kernels_->narrow(out, wide_total, count, scale_, divisor_);
}

void ShortFloatSum::narrow(std::byte* out, const std::byte* wide_subtotal, std::size_t count) const {
  kernels_->narrow(out, wide_subtotal, count, scale_, 1);
}

bool ShortFloatSum::all_finite(const std::byte* values, std::size_t count) const {
  return kernels_->all_finite(values, count);
}

void ShortFloatSum::finish_narrow(std::byte* total, std::size_t count) const {
  if (divisor_ != 1) divide(total, count, type_, divisor_);
}

}  // namespace rallypoint::detail
