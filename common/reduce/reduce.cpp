#include "common/reduce/reduce.hpp"

#include <fmt/format.h>
#include <rallypoint/error.hpp>

#include <cmath>
#include <cstring>
#include <limits>

#include "common/reduce/kernels.hpp"

namespace rallypoint::detail {
namespace {

long double load_long_double(const std::byte* values, std::size_t index) {
  long double value = 0;
  std::memcpy(&value, values + (index * sizeof value), sizeof value);
  return value;
}

/// The x87 format fills 10 of its 16 bytes. The rest would hold whatever this rank had on its stack.
void store_long_double(std::byte* values, std::size_t index, long double value) {
  constexpr std::size_t used = std::numeric_limits<long double>::digits == 64 ? 10 : sizeof value;
  if (std::isnan(value)) value = std::numeric_limits<long double>::quiet_NaN();
  std::byte* const place = values + (index * sizeof value);
  std::memset(place, 0, sizeof value);
  std::memcpy(place, &value, used);
}

template <Op Operator>
long double combine_long_doubles(long double left, long double right) {
  if (Operator == Op::product) return left * right;
  if (Operator == Op::sum || std::isunordered(left, right)) return left + right;
  const bool left_is_less = left < right || (left == right && std::signbit(left));
  return left_is_less == (Operator == Op::min) ? left : right;
}

template <Op Operator>
void reduce_long_doubles(std::byte* out, const std::byte* left, const std::byte* right, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    store_long_double(out, i, combine_long_doubles<Operator>(load_long_double(left, i), load_long_double(right, i)));
  }
}

ReduceKernel long_double_reducer(Op op) {
  // clang-format off
  switch (op) {
    case Op::max: return reduce_long_doubles<Op::max>;
    case Op::min: return reduce_long_doubles<Op::min>;
    case Op::sum: case Op::mean: return reduce_long_doubles<Op::sum>;
    case Op::product: return reduce_long_doubles<Op::product>;
    case Op::bit_and: case Op::bit_or: case Op::bit_xor: break;
  }
  // clang-format on
  return nullptr;
}

}  // namespace

const KernelSet& fastest_kernels() {
  static const KernelSet& fastest = *runnable_kernel_sets().back();
  return fastest;
}

void refuse_reduction(DataType type, Op op) {
  throw Error(ErrorCode::invalid_argument, fmt::format("there is no reduction of data type {} with operator {}",
                                                       static_cast<int>(type), static_cast<int>(op)));
}

std::vector<const KernelSet*> runnable_kernel_sets() {
  std::vector sets{&baseline_kernels};
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("f16c")) return sets;
  sets.push_back(&avx2_kernels);
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&avx512_kernels);
  }
#endif
  return sets;
}

ReduceKernel reduce_kernel(DataType type, Op op) {
  const ReduceKernel kernel =
      type == DataType::long_double ? long_double_reducer(op) : fastest_kernels().reducer(type, op);
  if (kernel == nullptr) refuse_reduction(type, op);
  return kernel;
}

void copy_bytes(std::byte* to, const std::byte* from, std::size_t size) {
  // Above this size glibc turns to `rep movsb`, which at some alignments is four times slower on AMD's processors.
  constexpr std::size_t most_for_memcpy = 2048;
  if (size == 0 || to == from) return;
  if (size > most_for_memcpy) return fastest_kernels().copy(to, from, size);
  std::memcpy(to, from, size);
}

void divide(std::byte* values, std::size_t count, DataType type, int divisor) {
  if (const DivideKernel kernel = fastest_kernels().divider(type)) return kernel(values, count, divisor);
  if (type != DataType::long_double) refuse_reduction(type, Op::mean);
  for (std::size_t i = 0; i < count; ++i) store_long_double(values, i, load_long_double(values, i) / divisor);
}

}  // namespace rallypoint::detail
