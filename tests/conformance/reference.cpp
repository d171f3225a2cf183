#include "tests/conformance/reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "common/base/data_type.hpp"
#include "common/base/hash.hpp"

namespace rallypoint::detail::reference {
namespace {

constexpr long double not_a_number = std::numeric_limits<long double>::quiet_NaN();
constexpr long double unbounded = std::numeric_limits<long double>::infinity();

/// A 16-bit float, by its definition.
struct ShortFloat {
  explicit ShortFloat(DataType type)
      : fraction_bits(type == DataType::float16 ? 10 : 7), bias(type == DataType::float16 ? 15 : 127) {}

  [[nodiscard]] long double decode(std::uint16_t bits) const {
    const int one = 1 << fraction_bits;
    const int exponent = (bits & 0x7fff) / one;
    const int fraction = bits % one;
    long double magnitude =
        std::ldexp(fraction + (exponent == 0 ? 0.0 : one), std::max(exponent, 1) - bias - fraction_bits);
    if (exponent == (2 * bias) + 1) magnitude = fraction == 0 ? unbounded : not_a_number;
    return bits >= 0x8000 ? -magnitude : magnitude;
  }

  [[nodiscard]] std::uint16_t encode(long double value) const {
    const int infinity = ((2 * bias) + 1) << fraction_bits;
    if (std::isnan(value)) return static_cast<std::uint16_t>(infinity + (1 << (fraction_bits - 1)));
    int magnitude = infinity;
    if (std::isfinite(value)) {
      const int exponent = std::max(std::ilogb(value), 1 - bias);
      const auto steps = static_cast<int>(std::lrint(std::ldexp(std::abs(value), fraction_bits - exponent)));
      magnitude = std::min(infinity, ((exponent + bias - 1) << fraction_bits) + steps);
    }
    return static_cast<std::uint16_t>(magnitude + (std::signbit(value) ? 0x8000 : 0));
  }

  int fraction_bits;
  int bias;
};

template <class T>
T element(const Bytes& buffer, std::size_t index, std::size_t size = sizeof(T)) {
  T value{};
  std::memcpy(&value, buffer.data() + (index * size), size);
  return value;
}

void set_float(Bytes& buffer, DataType type, std::size_t index, long double value) {
  std::byte* const place = buffer.data() + (index * size_of(type));
  const auto put = [place](auto rounded, std::size_t size) { std::memcpy(place, &rounded, size); };
  std::memset(place, 0, size_of(type));
  if (std::isnan(value)) value = not_a_number;
  if (type == DataType::float32) return put(static_cast<float>(value), 4);
  if (type == DataType::float64) return put(static_cast<double>(value), 8);
  if (type != DataType::long_double) return put(ShortFloat(type).encode(value), 2);
  put(value, std::numeric_limits<long double>::digits == 64 ? 10 : sizeof value);
}

long double combine_floats(long double left, long double right, DataType type, Op op) {
  if (std::isnan(left) || std::isnan(right)) return not_a_number;
  if (op == Op::max || op == Op::min) {
    const auto key = [](long double value) { return std::pair(value, !std::signbit(value)); };
    return (key(left) < key(right)) == (op == Op::min) ? left : right;
  }
  // Rounding first to long double and then to double would not always give the nearest double.
  const auto combine = [op](auto first, auto second) { return op == Op::product ? first * second : first + second; };
  return type == DataType::float64 ? combine(static_cast<double>(left), static_cast<double>(right))
                                   : combine(left, right);
}

std::uint64_t combine_integers(std::uint64_t left, std::uint64_t right, DataType type, Op op) {
  if (op == Op::sum) return left + right;
  if (op == Op::product) return left * right;
  if (op == Op::bit_and) return left & right;
  if (op == Op::bit_or) return left | right;
  if (op == Op::bit_xor) return left ^ right;
  const std::uint64_t sign = type <= DataType::int64 ? 1ULL << ((8 * size_of(type)) - 1) : 0;
  return ((left ^ sign) < (right ^ sign)) == (op == Op::min) ? left : right;
}

void fold(Bytes& total, const Bytes& part, DataType type, Op op) {
  const std::size_t size = size_of(type);
  for (std::size_t i = 0; i < total.size() / size; ++i) {
    if (is_float(type)) {
      set_float(total, type, i, combine_floats(float_at(total, type, i), float_at(part, type, i), type, op));
    } else {
      const std::uint64_t result =
          combine_integers(element<std::uint64_t>(total, i, size), element<std::uint64_t>(part, i, size), type, op);
      std::memcpy(total.data() + (i * size), &result, size);
    }
  }
}

Bytes add_rounding_once(const std::vector<Bytes>& parts, DataType type, std::size_t divisor) {
  Bytes result(parts.front().size());
  for (std::size_t i = 0; i < result.size() / size_of(type); ++i) {
    long double sum = -0.0L;
    for (const Bytes& part : parts) sum += float_at(part, type, i);
    set_float(result, type, i, sum / divisor);
  }
  return result;
}

}  // namespace

std::vector<std::pair<DataType, Op>> reductions() {
  std::vector<std::pair<DataType, Op>> all;
  for (int type = 0; type <= static_cast<int>(DataType::bfloat16); ++type) {
    for (const Op op : {Op::max, Op::min, Op::sum, Op::bit_and, Op::bit_or, Op::bit_xor, Op::mean, Op::product}) {
      if (applies_to(op, static_cast<DataType>(type))) all.emplace_back(static_cast<DataType>(type), op);
    }
  }
  return all;
}

Bytes random_bytes(std::size_t size, std::uint64_t seed) {
  Bytes bytes(size);
  for (std::size_t offset = 0; offset < size; offset += 8) {
    const std::uint64_t word = mix(mix(1, seed), offset);
    std::memcpy(bytes.data() + offset, &word, std::min<std::size_t>(8, size - offset));
  }
  return bytes;
}

Bytes floats(DataType type, const std::vector<long double>& values) {
  Bytes buffer(values.size() * size_of(type));
  for (std::size_t i = 0; i < values.size(); ++i) set_float(buffer, type, i, values[i]);
  return buffer;
}

long double float_at(const Bytes& buffer, DataType type, std::size_t index) {
  if (type == DataType::float32) return element<float>(buffer, index);
  if (type == DataType::float64) return element<double>(buffer, index);
  if (type == DataType::long_double) return element<long double>(buffer, index);
  return ShortFloat(type).decode(element<std::uint16_t>(buffer, index));
}

Bytes exact_elements(DataType type, std::size_t count, std::uint64_t seed) {
  if (!is_float(type)) return random_bytes(count * size_of(type), seed);
  std::vector<long double> values(count);
  constexpr std::array choices{1.0L, 1.0L, 1.0L, 1.0L, 1.0L, 1.0L, 2.0L, 0.5L};
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t draw = mix(mix(1, seed), i) % (2 * choices.size());
    values[i] = draw % 2 == 0 ? choices[draw / 2] : -choices[draw / 2];
  }
  return floats(type, values);
}

Bytes reduce(const std::vector<Bytes>& parts, DataType type, Op op) {
  if (is_float(type) && size_of(type) == 2 && (op == Op::sum || op == Op::mean)) {
    return add_rounding_once(parts, type, op == Op::mean ? parts.size() : 1);
  }
  Bytes total = parts.front();
  for (std::size_t part = 1; part < parts.size(); ++part) fold(total, parts[part], type, op);
  for (std::size_t i = 0; op == Op::mean && i < total.size() / size_of(type); ++i) {
    const long double sum = float_at(total, type, i);
    const auto divisor = static_cast<double>(parts.size());
    set_float(total, type, i, type == DataType::float64 ? static_cast<double>(sum) / divisor : sum / divisor);
  }
  return total;
}

}  // namespace rallypoint::detail::reference
