#pragma once

#include <cstdint>
#include <vector>

#include "common/reduce/reduce.hpp"

namespace rallypoint::detail {

using DivideKernel = void (*)(std::byte* values, std::size_t count, int divisor);

/// The loops of `ShortFloatSum` for one format. Widening multiplies by `scale`; narrowing undoes that, and divides.
struct ShortFloatKernels {
  void (*widen)(std::byte* wide, const std::byte* values, std::size_t count, float scale);
  void (*narrow)(std::byte* out, const std::byte* wide, std::size_t count, float scale, int divisor);
  void (*add_all)(std::byte* out, const std::byte* const* terms, std::size_t term_count, std::size_t count, float scale,
                  int divisor);
  bool (*all_finite)(const std::byte* values, std::size_t count);
};

/// kernels.cpp as compiled for one instruction set. It leaves out long double, which has no vector form. A kernel that
/// it lacks is null.
struct KernelSet {
  ReduceKernel (*reducer)(DataType type, Op op);
  DivideKernel (*divider)(DataType type);
  void (*copy)(std::byte* to, const std::byte* from, std::size_t size);
  /// Returns the XXH3 digest of the bytes, which must not overlap.
  std::uint64_t (*copy_and_hash)(std::byte* to, const std::byte* from, std::size_t size);
  ShortFloatKernels float16;
  ShortFloatKernels bfloat16;
};

extern const KernelSet baseline_kernels;
extern const KernelSet avx2_kernels;
extern const KernelSet avx512_kernels;

/// The sets that this CPU runs, slowest first.
std::vector<const KernelSet*> runnable_kernel_sets();
const KernelSet& fastest_kernels();

[[noreturn]] void refuse_reduction(DataType type, Op op);

}  // namespace rallypoint::detail
