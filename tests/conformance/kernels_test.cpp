#include <doctest/doctest.h>

#include <algorithm>
#include <cfenv>
#include <cstring>
#include <limits>

#include "common/base/data_type.hpp"
#include "common/reduce/kernels.hpp"
#include "tests/conformance/reference.hpp"

namespace rallypoint {
namespace {

void check_every_kernel(const Bytes& left, const Bytes& right, DataType type, Op op) {
  CAPTURE(to_string(type));
  CAPTURE(to_string(op));
  const Bytes expected = reference::reduce({left, right}, type, op);
  const std::size_t count = left.size() / size_of(type);
  const auto check = [&](ReduceKernel kernel, const auto& halve) {
    Bytes forwards = left;
    Bytes backwards = left;
    kernel(forwards.data(), forwards.data(), right.data(), count);
    kernel(backwards.data(), right.data(), backwards.data(), count);
    CHECK((forwards == backwards));
    if (op == Op::mean) halve(forwards.data());
    CHECK((forwards == expected));
  };
  check(reduce_kernel(type, op), [&](std::byte* sums) { divide(sums, count, type, 2); });
  if (type == DataType::long_double) return;
  for (const KernelSet* set : runnable_kernel_sets()) {
    check(set->reducer(type, op), [&](std::byte* sums) { set->divider(type)(sums, count, 2); });
  }
}

TEST_CASE("every instruction set agrees with the reference on random bits") {
  for (const auto& [type, op] : reference::reductions()) {
    if (type == DataType::long_double) continue;  // Most of its bit patterns are not numbers of any kind.
    for (const std::size_t count : {0, 1, 63, 64, 1031}) {
      const std::size_t size = count * size_of(type);
      check_every_kernel(reference::random_bytes(size, 1), reference::random_bytes(size, 2), type, op);
    }
  }
}

TEST_CASE("every instruction set copies exactly the bytes asked for, at any alignment") {
  const Bytes source = reference::random_bytes(300, 1);
  for (const KernelSet* set : runnable_kernel_sets()) {
    for (const std::size_t size : {0, 1, 64, 257, 290}) {
      Bytes expected = reference::random_bytes(300, 2);
      Bytes target = expected;
      std::copy_n(source.begin() + 3, size, expected.begin() + 5);
      set->copy(target.data() + 5, source.data() + 3, size);
      CHECK((target == expected));
    }
  }
}

TEST_CASE("NaN propagates, zeros have an order, and overflow gives infinity") {
  constexpr long double infinity = std::numeric_limits<long double>::infinity();
  const std::vector<long double> edges{0.0L,  -0.0L,  1,       -1,       0x1p-24L, 0x1p-133L, 0x1p-1074L,
                                       65504, -65504, 3.3e38L, 1.7e308L, infinity, -infinity, infinity - infinity};
  std::vector<long double> left;
  std::vector<long double> right;
  for (const long double edge : edges) {
    left.insert(left.end(), edges.size(), edge);
    right.insert(right.end(), edges.begin(), edges.end());
  }
  for (const auto& [type, op] : reference::reductions()) {
    if (is_float(type)) check_every_kernel(reference::floats(type, left), reference::floats(type, right), type, op);
  }
}

TEST_CASE("every 16-bit float is converted and rounded correctly") {
  Bytes all(2 << 16);
  for (std::size_t bits = 0; bits < all.size() / 2; ++bits) std::memcpy(&all[2 * bits], &bits, 2);
  Bytes neighbours = all;
  std::ranges::rotate(neighbours, neighbours.begin() + 2);
  for (const DataType type : {DataType::float16, DataType::bfloat16}) {
    check_every_kernel(all, neighbours, type, Op::mean);
    check_every_kernel(all, reference::random_bytes(all.size(), 3), type, Op::sum);
  }
}

TEST_CASE("a kernel needs no alignment and writes only its own elements") {
  for (const auto& [type, op] : reference::reductions()) {
    if (op == Op::mean) continue;
    constexpr std::size_t count = 67;
    const Bytes elements = reference::exact_elements(type, count, 4);
    const auto padded = [](Bytes buffer) {
      buffer.insert(buffer.begin(), std::byte{0x5a});
      buffer.insert(buffer.end(), 64, std::byte{0x5a});
      return buffer;
    };
    const Bytes input = padded(elements);
    Bytes output(input.size(), std::byte{0x5a});
    reduce_kernel(type, op)(&output[1], &input[1], &input[1], count);
    CHECK((output == padded(reference::reduce({elements, elements}, type, op))));
  }
}

#ifdef __x86_64__
TEST_CASE("the padding of a long double does not reach the result") {
  const Bytes clean = reference::floats(DataType::long_double, {1.5L});
  Bytes dirty = clean;
  std::fill(dirty.begin() + 10, dirty.end(), std::byte{0xff});
  reduce_kernel(DataType::long_double, Op::max)(dirty.data(), dirty.data(), dirty.data(), 1);
  CHECK((dirty == clean));
}

TEST_CASE("a process's rounding mode neither changes a sum nor is changed by it") {
  Bytes sum = reference::floats(DataType::float32, {1});
  const Bytes tiny = reference::floats(DataType::float32, {0x1p-40L});
  std::fesetround(FE_UPWARD);
  reduce_kernel(DataType::float32, Op::sum)(sum.data(), sum.data(), tiny.data(), 1);
  const volatile float one = 1;
  const volatile float rounded_up = one + 0x1p-40F;
  std::fesetround(FE_TONEAREST);
  CHECK(reference::float_at(sum, DataType::float32, 0) == 1);
  CHECK((rounded_up > 1));
}
#endif

}  // namespace
}  // namespace rallypoint
