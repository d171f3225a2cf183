#pragma once

#include <vector>

#include "common/reduce/reduce.hpp"

namespace rallypoint {

using DivideKernel = void (*)(std::byte* values, std::size_t count, int divisor);

/// kernels.cpp as compiled for one instruction set. It leaves out long double, which has no vector form.
struct KernelSet {
  ReduceKernel (*reducer)(DataType type, Op op);
  DivideKernel (*divider)(DataType type);
  void (*copy)(std::byte* to, const std::byte* from, std::size_t size);
};

extern const KernelSet baseline_kernels;
extern const KernelSet avx2_kernels;
extern const KernelSet avx512_kernels;

/// The sets that this CPU runs, slowest first.
std::vector<const KernelSet*> runnable_kernel_sets();

}  // namespace rallypoint
