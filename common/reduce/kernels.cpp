// Compiled once for each instruction set, which RALLYPOINT_KERNELS names. It must call no inline function of another
// file: the linker could pick this copy of it for a CPU that lacks the instructions.
#include "common/reduce/kernels.hpp"

#include <cstdint>
#include <cstring>

#ifdef __F16C__
#include <immintrin.h>
#elif defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace rallypoint {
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
  if constexpr (Operator == Op::bit_and) return left & right;
  if constexpr (Operator == Op::bit_or) return left | right;
  if constexpr (Operator == Op::bit_xor) return left ^ right;
}

template <class T, std::size_t Lanes, class Combine>
void combine_at(std::size_t index, std::byte* out, const std::byte* left, const std::byte* right, Combine combine) {
  typename VectorOf<T, Lanes>::Type first;
  typename VectorOf<T, Lanes>::Type second;
  std::memcpy(&first, left + (index * sizeof(T)), sizeof first);
  std::memcpy(&second, right + (index * sizeof(T)), sizeof second);
  first = combine(first, second);
  std::memcpy(out + (index * sizeof(T)), &first, sizeof first);
}

/// Takes as many elements at a time as a register holds of `Widest`.
template <class T, class Widest, class Combine>
[[gnu::flatten]] void combine_all(std::byte* out, const std::byte* left, const std::byte* right, std::size_t count,
                                  Combine combine) {
  constexpr std::size_t lanes = register_bytes / sizeof(Widest);
  std::size_t index = 0;

#pragma GCC unroll 4
  for (; index + lanes <= count; index += lanes) combine_at<T, lanes>(index, out, left, right, combine);
  for (; index < count; ++index) combine_at<T, 1>(index, out, left, right, combine);
}

template <class T, Op Operator>
void reduce_integers(std::byte* out, const std::byte* left, const std::byte* right, std::size_t count) {
  combine_all<T, T>(out, left, right, count, [](auto a, auto b) { return combine_integers<Operator>(a, b); });
}

template <class Format, Op Operator>
void reduce_floats(std::byte* out, const std::byte* left, const std::byte* right, std::size_t count) {
  using Bits = typename Format::Bits;
  const auto combine = [](auto a, auto b) { return combine_floats<Format, Operator>(a, b); };
  if constexpr (Operator == Op::sum) {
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
ReduceKernel float_reducer(Op op) {
  if (op == Op::max) return reduce_floats<Format, Op::max>;
  return op == Op::min ? reduce_floats<Format, Op::min> : reduce_floats<Format, Op::sum>;
}

/// Only order depends on the sign, and unsigned sums wrap.
template <class T, class Unsigned = T>
ReduceKernel integer_reducer(Op op) {
  if (op == Op::max) return reduce_integers<T, Op::max>;
  if (op == Op::min) return reduce_integers<T, Op::min>;
  if (op == Op::bit_and) return reduce_integers<Unsigned, Op::bit_and>;
  if (op == Op::bit_or) return reduce_integers<Unsigned, Op::bit_or>;
  return op == Op::bit_xor ? reduce_integers<Unsigned, Op::bit_xor> : reduce_integers<Unsigned, Op::sum>;
}

ReduceKernel reducer(DataType type, Op op) {
  // clang-format off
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
    default: return nullptr;
  }
  // clang-format on
}

DivideKernel divider(DataType type) {
  if (type == DataType::float16) return divide_floats<Float16>;
  if (type == DataType::bfloat16) return divide_floats<Bfloat16>;
  return type == DataType::float32 ? divide_floats<Float32> : divide_floats<Float64>;
}

}  // namespace

const KernelSet RALLYPOINT_KERNELS{reducer, divider, copy_vectors};

}  // namespace rallypoint
