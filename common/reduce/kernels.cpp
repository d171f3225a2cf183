// Compiled once for each instruction set, which RALLYPOINT_KERNELS names. It must call no inline function of another
// file: the linker could pick this copy of it for a CPU that lacks the instructions.
#include "common/reduce/kernels.hpp"

#include <cstdint>
#include <cstring>

#include "common/reduce/hashing_copy.hpp"

#ifdef __F16C__
#include <immintrin.h>
#elif defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace rallypoint::detail {
namespace {

#ifdef __AVX512BW__
constexpr std::size_t register_bytes = 64;
#elif defined(__AVX2__)
constexpr std::size_t register_bytes = 32;
#else
constexpr std::size_t register_bytes = 16;
#endif

template <class T, std::size_t Lanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * Lanes)));  // NOLINT(modernize-use-using): g++ needs this form.
};
/// Lanes of T, as many as `Other` has.
template <class T, class Other>
using Like = typename VectorOf<T, sizeof(Other) / sizeof(Other{}[0])>::Type;

template <class To, class From>
To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class T, class From>
Like<T, From> convert(From from) {
  return __builtin_convertvector(from, Like<T, From>);
}

/// Rounds to nearest and keeps subnormals while it lives. A process may have chosen otherwise (-ffast-math does), and
/// its bits would then differ from the other ranks'.
class StandardArithmetic {
#ifdef __x86_64__
 public:
  StandardArithmetic() {
    if ((saved_ & modes) != 0) _mm_setcsr(saved_ & ~modes);
  }
  ~StandardArithmetic() {
    if ((saved_ & modes) != 0) _mm_setcsr(saved_);
  }

 private:
  static constexpr unsigned modes = 0xe040;  // Flush to zero, rounding, denormals are zero.
  unsigned saved_ = _mm_getcsr();
#endif
};

// A float format travels as signed integers, `Bits`, and is computed on as `Real`. Every NaN that comes out is the
// same one, because which operand's payload survives depends on the instruction and on the order of the operands.

template <class Integer, class Float, Integer Infinity, Integer Nan>
struct NativeFormat {
  using Bits = Integer;
  using Real = Float;
  static constexpr Bits infinity = Infinity;
  static constexpr Bits nan = Nan;

  template <class V>
  static auto widen(V bits) {
    return bits_as<Like<Real, V>>(bits);
  }
  template <class V>
  static auto narrow(V real) {
    return bits_as<Like<Bits, V>>(real);
  }
};
using Float32 = NativeFormat<std::int32_t, float, 0x7f800000, 0x7fc00000>;
using Float64 = NativeFormat<std::int64_t, double, 0x7ff0000000000000, 0x7ff8000000000000>;

struct Bfloat16 {
  using Bits = std::int16_t;
  using Real = float;
  static constexpr Bits infinity = 0x7f80;
  static constexpr Bits nan = 0x7fc0;

  // g++ 12 splits the portable conversions of an AVX2 register in two, which halves the speed.

  template <class V>
  static Like<float, V> widen(V bits) {
    using Reals = Like<float, V>;
#ifdef __AVX2__
    if constexpr (sizeof(Reals) == 32) {
      return bits_as<Reals>(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits_as<__m128i>(bits)), 16));
    }
#endif
    return bits_as<Reals>(convert<std::uint32_t>(bits) << 16);
  }

  template <class V>
  static Like<Bits, V> narrow(V real) {
    const auto bits = bits_as<Like<std::uint32_t, V>>(real);
    const auto rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#ifdef __AVX2__
    if constexpr (sizeof(V) == 32) {
      const auto words = bits_as<__m256i>(rounded);
      return bits_as<Like<Bits, V>>(
          _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
    }
#endif
    return convert<Bits>(rounded);
  }
};

struct Float16 {
  using Bits = std::int16_t;
  using Real = float;
  static constexpr Bits infinity = 0x7c00;
  static constexpr Bits nan = 0x7e00;

  template <class V>
  static Like<float, V> widen(V bits) {
    using Reals = Like<float, V>;
#ifdef __AVX512BW__
    if constexpr (sizeof(Reals) == 64) return _mm512_maskz_cvtph_ps(0xffff, bits_as<__m256i>(bits));
#elif defined(__F16C__)
    if constexpr (sizeof(Reals) == 32) return _mm256_cvtph_ps(bits_as<__m128i>(bits));
#endif
    using Words = Like<std::int32_t, V>;
    const Words word = convert<std::int32_t>(bits);
    const Words magnitude = word & 0x7fff;
    const Words subnormal = bits_as<Words>(convert<float>(magnitude) * 0x1p-24F);
    const Words normal = (magnitude << 13) + (magnitude >= infinity ? 2 * bias_gap : bias_gap);
    return bits_as<Reals>((magnitude < 0x400 ? subnormal : normal) | (word & INT32_MIN));
  }

  template <class V>
  static Like<Bits, V> narrow(V real) {
#ifdef __AVX512BW__
    if constexpr (sizeof(V) == 64) return bits_as<Like<Bits, V>>(_mm512_maskz_cvtps_ph(0xffff, real, 0));
#elif defined(__F16C__)
    if constexpr (sizeof(V) == 32) return bits_as<Like<Bits, V>>(_mm256_cvtps_ph(real, 0));
#endif
    using Words = Like<std::int32_t, V>;
    const Words word = bits_as<Words>(real);
    const Words magnitude = word & INT32_MAX;
    // The last place of 0.5 is worth the smallest float16, so this addition does the rounding.
    const Words subnormal = bits_as<Words>(bits_as<V>(magnitude) + 0.5F) - 0x3f000000;
    const Words normal = (magnitude - bias_gap + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const Words finite = normal < 0x400 ? subnormal : normal;
    const Words special = magnitude > Float32::infinity ? Words{} + nan : Words{} + infinity;
    return convert<Bits>((finite < infinity ? finite : special) | (word >> 16 & 0x8000));
  }

 private:
  static constexpr std::int32_t bias_gap = (127 - 15) << 23;
};

template <class Format>
constexpr auto all_but_sign = static_cast<typename Format::Bits>(UINT64_MAX >> (65 - 8 * sizeof(Format::nan)));

template <class Format, class V>
auto is_nan(V bits) {
  return (bits & all_but_sign<Format>) > Format::infinity;
}

template <class Format, class V>
auto to_format(V real) {
  const auto bits = Format::narrow(real);
  return is_nan<Format>(bits) ? Format::nan : bits;
}

template <class Format, Op Operator, class V>
V combine_floats(V left, V right) {
  if constexpr (Operator == Op::sum) {
    return to_format<Format>(Format::widen(left) + Format::widen(right));
  } else if constexpr (Operator == Op::product) {
    return to_format<Format>(Format::widen(left) * Format::widen(right));
  } else {
    // Floats order as their bits do, backwards where both are negative. That also puts -0 below +0.
    const auto left_is_greater = (left > right) ^ ((left & right) < 0);
    const V chosen = (Operator == Op::max ? left_is_greater : ~left_is_greater) ? left : right;
    return (is_nan<Format>(left) | is_nan<Format>(right)) ? Format::nan : chosen;
  }
}

template <Op Operator, class V>
V combine_integers(V left, V right) {
  if constexpr (Operator == Op::max) return left > right ? left : right;
  if constexpr (Operator == Op::min) return left < right ? left : right;
  if constexpr (Operator == Op::sum) return left + right;
  if constexpr (Operator == Op::product) return left * right;
  if constexpr (Operator == Op::bit_and) return left & right;
  if constexpr (Operator == Op::bit_or) return left | right;
  if constexpr (Operator == Op::bit_xor) return left ^ right;
}

/// The elements of any buffer that one pass of a loop works on.
template <std::size_t Lanes>
struct Run {
  std::size_t index;

  template <class T>
  [[nodiscard]] auto load(const std::byte* buffer) const {
    typename VectorOf<T, Lanes>::Type values;
    std::memcpy(&values, buffer + (index * sizeof(T)), sizeof values);
    return values;
  }
  template <class V>
  void store(std::byte* buffer, V values) const {
    std::memcpy(buffer + (index * (sizeof values / Lanes)), &values, sizeof values);
  }
};

/// Takes as many elements at a time as a register holds of `Widest`.
template <class Widest, class Visit>
[[gnu::flatten]] void for_each_run(std::size_t count, Visit visit) {
  constexpr std::size_t lanes = register_bytes / sizeof(Widest);
  std::size_t index = 0;

#pragma GCC unroll 4
  for (; index + lanes <= count; index += lanes) visit(Run<lanes>{index});
  for (; index < count; ++index) visit(Run<1>{index});
}

template <class T, class Widest, class Combine>
void combine_all(std::byte* out, const std::byte* left, const std::byte* right, std::size_t count, Combine combine) {
  for_each_run<Widest>(
      count, [=](auto run) { run.store(out, combine(run.template load<T>(left), run.template load<T>(right))); });
}

template <class T, Op Operator>
void reduce_integers(std::byte* out, const std::byte* left, const std::byte* right, std::size_t count) {
  combine_all<T, T>(out, left, right, count, [](auto a, auto b) { return combine_integers<Operator>(a, b); });
}

template <class Format, Op Operator>
void reduce_floats(std::byte* out, const std::byte* left, const std::byte* right, std::size_t count) {
  using Bits = typename Format::Bits;
  const auto combine = [](auto a, auto b) { return combine_floats<Format, Operator>(a, b); };
  if constexpr (Operator == Op::sum || Operator == Op::product) {
    [[maybe_unused]] const StandardArithmetic arithmetic;
    combine_all<Bits, typename Format::Real>(out, left, right, count, combine);
  } else {
    combine_all<Bits, Bits>(out, left, right, count, combine);
  }
}

template <class Format>
void divide_floats(std::byte* values, std::size_t count, int divisor) {
  using Real = typename Format::Real;
  [[maybe_unused]] const StandardArithmetic arithmetic;
  combine_all<typename Format::Bits, Real>(values, values, values, count, [divisor](auto sum, auto /*same*/) {
    return to_format<Format>(Format::widen(sum) / static_cast<Real>(divisor));
  });
}

void copy_vectors(std::byte* to, const std::byte* from, std::size_t size) {
  combine_all<std::uint8_t, std::uint8_t>(to, from, from, size, [](auto bytes, auto /*same*/) { return bytes; });
}

template <class Format>
void widen_floats(std::byte* wide, const std::byte* values, std::size_t count, float scale) {
  [[maybe_unused]] const StandardArithmetic arithmetic;
  for_each_run<float>(count, [=](auto run) {
    run.store(wide, Format::widen(run.template load<typename Format::Bits>(values)) * scale);
  });
}

/// Stores `total(run) / (scale * divisor)`.
template <class Format, class Total>
void store_quotients(std::byte* out, std::size_t count, float scale, int divisor, Total total) {
  [[maybe_unused]] const StandardArithmetic arithmetic;
  const float whole_divisor = scale * static_cast<float>(divisor);
  // A multiplication is faster, and gives the same bits only for a power of two.
  if ((divisor & (divisor - 1)) == 0) {
    const float factor = 1 / whole_divisor;
    for_each_run<float>(count, [=](auto run) { run.store(out, to_format<Format>(total(run) * factor)); });
  } else {
    for_each_run<float>(count, [=](auto run) { run.store(out, to_format<Format>(total(run) / whole_divisor)); });
  }
}

template <class Format>
void narrow_floats(std::byte* out, const std::byte* wide, std::size_t count, float scale, int divisor) {
  store_quotients<Format>(out, count, scale, divisor, [=](auto run) { return run.template load<float>(wide); });
}

template <class Format>
void add_all_floats(std::byte* out, const std::byte* const* terms, std::size_t term_count, std::size_t count,
                    float scale, int divisor) {
  const auto widened = [=](auto run, const std::byte* term) {
    return Format::widen(run.template load<typename Format::Bits>(term)) * scale;
  };
  if (term_count == 2) {
    return store_quotients<Format>(out, count, scale, divisor, [=, left = terms[0], right = terms[1]](auto run) {
      return widened(run, left) + widened(run, right);
    });
  }
  store_quotients<Format>(out, count, scale, divisor, [=](auto run) {
    auto total = widened(run, terms[0]);
    for (std::size_t term = 1; term < term_count; ++term) total += widened(run, terms[term]);
    return total;
  });
}

template <class Format>
bool all_finite(const std::byte* values, std::size_t count) {
  using Bits = typename Format::Bits;
  constexpr std::size_t lanes = register_bytes / sizeof(Bits);
  typename VectorOf<Bits, lanes>::Type found{};
  for_each_run<Bits>(count, [&](auto run) {
    const auto is_special = (run.template load<Bits>(values) & Format::infinity) == Format::infinity;
    if constexpr (sizeof is_special == sizeof found) {
      found |= is_special;
    } else {
      found |= is_special[0];
    }
  });
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    if (found[lane] != 0) return false;
  }
  return true;
}

template <class Format>
constexpr ShortFloatKernels short_float_kernels{widen_floats<Format>, narrow_floats<Format>, add_all_floats<Format>,
                                                all_finite<Format>};

// clang-format off
template <class Format>
ReduceKernel float_reducer(Op op) {
  switch (op) {
    case Op::max: return reduce_floats<Format, Op::max>;
    case Op::min: return reduce_floats<Format, Op::min>;
    case Op::sum: case Op::mean: return reduce_floats<Format, Op::sum>;
    case Op::product: return reduce_floats<Format, Op::product>;
    case Op::bit_and: case Op::bit_or: case Op::bit_xor: break;
  }
  return nullptr;
}

/// Only order depends on the sign, and unsigned sums and products wrap.
template <class T, class Unsigned = T>
ReduceKernel integer_reducer(Op op) {
  switch (op) {
    case Op::max: return reduce_integers<T, Op::max>;
    case Op::min: return reduce_integers<T, Op::min>;
    case Op::sum: return reduce_integers<Unsigned, Op::sum>;
    case Op::product: return reduce_integers<Unsigned, Op::product>;
    case Op::bit_and: return reduce_integers<Unsigned, Op::bit_and>;
    case Op::bit_or: return reduce_integers<Unsigned, Op::bit_or>;
    case Op::bit_xor: return reduce_integers<Unsigned, Op::bit_xor>;
    case Op::mean: break;
  }
  return nullptr;
}

ReduceKernel reducer(DataType type, Op op) {
  switch (type) {
    case DataType::float16: return float_reducer<Float16>(op);
    case DataType::bfloat16: return float_reducer<Bfloat16>(op);
    case DataType::float32: return float_reducer<Float32>(op);
    case DataType::float64: return float_reducer<Float64>(op);
    case DataType::int8: return integer_reducer<std::int8_t, std::uint8_t>(op);
    case DataType::int16: return integer_reducer<std::int16_t, std::uint16_t>(op);
    case DataType::int32: return integer_reducer<std::int32_t, std::uint32_t>(op);
    case DataType::int64: return integer_reducer<std::int64_t, std::uint64_t>(op);
    case DataType::uint8: return integer_reducer<std::uint8_t>(op);
    case DataType::uint16: return integer_reducer<std::uint16_t>(op);
    case DataType::uint32: return integer_reducer<std::uint32_t>(op);
    case DataType::uint64: return integer_reducer<std::uint64_t>(op);
    case DataType::long_double: break;
  }
  return nullptr;
}

DivideKernel divider(DataType type) {
  switch (type) {
    case DataType::float16: return divide_floats<Float16>;
    case DataType::bfloat16: return divide_floats<Bfloat16>;
    case DataType::float32: return divide_floats<Float32>;
    case DataType::float64: return divide_floats<Float64>;
    case DataType::long_double:
    case DataType::int8: case DataType::int16: case DataType::int32: case DataType::int64:
    case DataType::uint8: case DataType::uint16: case DataType::uint32: case DataType::uint64: break;
  }
  return nullptr;
}
// clang-format on

}  // namespace

const KernelSet RALLYPOINT_KERNELS{
    reducer, divider, copy_vectors, copy_and_hash, short_float_kernels<Float16>, short_float_kernels<Bfloat16>};

}  // namespace rallypoint::detail
