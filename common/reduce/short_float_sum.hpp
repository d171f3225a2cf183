#pragma once

#include <rallypoint/types.hpp>

#include <cstddef>
#include <span>

namespace rallypoint::detail {

struct ShortFloatKernels;

/// The sum or the mean of buffers of float16 or bfloat16, added in float32 and rounded once. Finite terms overflow only
/// if the result itself does not fit, so never in a mean. Counts are of elements, and nothing needs alignment.
class ShortFloatSum {
 public:
  /// Whether this reduction is one of those.
  static constexpr bool covers(DataType type, Op op) {
    return (type == DataType::float16 || type == DataType::bfloat16) && (op == Op::sum || op == Op::mean);
  }

  ShortFloatSum(DataType type, Op op, int term_count);

  /// For one who holds all the terms, of which `out` may be one.
  void add_all(std::byte* out, std::span<const std::byte* const> terms, std::size_t count) const;

  // For terms that lie apart: widen each, sum those as float32 in any order, and finish the total.
  void widen(std::byte* wide, const std::byte* term, std::size_t count) const;
  void finish(std::byte* out, const std::byte* wide_total, std::size_t count) const;

  // For where bytes are dear: narrow each subtotal, sum those in 16 bits, and finish the total if it is all finite.
  void narrow(std::byte* out, const std::byte* wide_subtotal, std::size_t count) const;
  [[nodiscard]] bool all_finite(const std::byte* values, std::size_t count) const;
  void finish_narrow(std::byte* total, std::size_t count) const;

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
