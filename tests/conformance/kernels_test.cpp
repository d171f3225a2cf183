#include <doctest/doctest.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <limits>

#include "common/base/data_type.hpp"
#include "common/reduce/kernels.hpp"
#include "common/reduce/short_float_sum.hpp"
#include "tests/conformance/reference.hpp"

namespace rallypoint::detail {
namespace {

/// Both ways to add 16-bit floats in float32: all terms at once, and widened apart.
void check_wide_kernels(const Bytes& left, const Bytes& right, DataType type, Op op) {
  const Bytes expected = reference::reduce({left, right}, type, op);
  const std::size_t count = left.size() / 2;
  const int divisor = op == Op::mean ? 2 : 1;
  constexpr float scale = 0.5F;
  for (const KernelSet* set : runnable_kernel_sets()) {
    const ShortFloatKernels& kernels = type == DataType::float16 ? set->float16 : set->bfloat16;
    Bytes at_once = left;
    kernels.add_all(at_once.data(), std::array{left.data(), right.data()}.data(), 2, count, scale, divisor);
    CHECK((at_once == expected));

    Bytes total(2 * left.size());
    Bytes term(total.size());
    Bytes apart(left.size());
    kernels.widen(total.data(), left.data(), count, scale);
    kernels.widen(term.data(), right.data(), count, scale);
    set->reducer(DataType::float32, Op::sum)(total.data(), total.data(), term.data(), count);
    kernels.narrow(apart.data(), total.data(), count, scale, divisor);
    CHECK((apart == expected));
  }
}

/// The pairwise kernels round the sum before they divide it.
Bytes pairwise_result(const Bytes& left, const Bytes& right, DataType type, Op op) {
  if (op != Op::mean) return reference::reduce({left, right}, type, op);
  const Bytes nothing = reference::floats(type, std::vector(left.size() / size_of(type), -0.0L));
  return reference::reduce({reference::reduce({left, right}, type, Op::sum), nothing}, type, Op::mean);
}

void check_every_kernel(const Bytes& left, const Bytes& right, DataType type, Op op) {
  CAPTURE(to_string(type));
  CAPTURE(to_string(op));
  if (ShortFloatSum::covers(type, op)) check_wide_kernels(left, right, type, op);
  const Bytes expected = pairwise_result(left, right, type, op);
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

TEST_CASE("every instruction set gives a copy the digest that xxHash gives, at any alignment") {
  const Bytes source = reference::random_bytes(10'000, 1);
  const Bytes before = reference::random_bytes(10'000, 2);
  for (const KernelSet* set : runnable_kernel_sets()) {
    for (const std::size_t size : {0, 1, 63, 64, 241, 3071, 3072, 3135, 9001}) {
      for (const std::size_t offset : {0, 5, 16, 48}) {
        Bytes expected = before;
        Bytes target = before;
        std::copy_n(source.data() + 3, size, expected.data() + offset);
        CHECK(set->copy_and_hash(target.data() + offset, source.data() + 3, size) == XXH3_64bits(&source[3], size));
        CHECK((target == expected));
      }
    }
  }
}

TEST_CASE("NaN propagates, zeros have an order, and overflow gives infinity") {
  constexpr long double infinity = std::numeric_limits<long double>::infinity();
  const std::vector<long double> edges{0.0L,  -0.0L,  1,       -1,       0x1p-24L, 0x1p-133L, 0x1p-1074L,
                                       65504, -65504, 3.3e38L, 1.7e308L, infinity, -infinity, std::nanl("")};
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
    check_every_kernel(all, reference::random_bytes(all.size(), 4), type, Op::product);
  }
}

TEST_CASE("a product of integers wraps, and one of floats keeps its sign and overflows to infinity") {
  const auto product = [](auto left, decltype(left) right) {
    auto* const out = reinterpret_cast<std::byte*>(&left);
    reduce_kernel(DataTypeOf<decltype(left)>::value, Op::product)(out, out, reinterpret_cast<std::byte*>(&right), 1);
    return left;
  };
  CHECK(product(std::int8_t{-7}, 19) == 123);
  CHECK(product(std::uint16_t{65535}, 65535) == 1);
  CHECK(product(std::int64_t{INT64_MIN}, -1) == INT64_MIN);
  CHECK(product(1.5L, -3) == -4.5L);
  CHECK(std::signbit(product(0.0, -2)));
  CHECK(std::isinf(product(1e30F, 1e30F)));
}

TEST_CASE("every instruction set finds an infinity or a NaN among 16-bit floats, wherever it lies") {
  constexpr long double infinity = std::numeric_limits<long double>::infinity();
  for (const DataType type : {DataType::float16, DataType::bfloat16}) {
    for (const KernelSet* set : runnable_kernel_sets()) {
      const auto all_finite = (type == DataType::float16 ? set->float16 : set->bfloat16).all_finite;
      const std::vector<long double> finite(67, -65280);
      CHECK(all_finite(reference::floats(type, finite).data(), finite.size()));
      for (std::size_t place = 0; place < finite.size(); ++place) {
        std::vector values = finite;
        values[place] = std::array{infinity, -infinity, std::nanl("")}[place % 3];
        CHECK_FALSE(all_finite(reference::floats(type, values).data(), values.size()));
      }
    }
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
}  // namespace rallypoint::detail
