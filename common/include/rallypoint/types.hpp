#pragma once

#include <rallypoint/export.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <string_view>
#include <type_traits>
#include <vector>

namespace rallypoint {
inline namespace RP_RELEASE_NAMESPACE {

using Bytes = std::vector<std::byte>;

/// Folds `next`, from later in a fixed order of the ranks, into `value`. It must be associative.
using Merge = std::function<void(Bytes& value, const Bytes& next)>;

/// Element types. The numbers are fixed, and up to uint64 they are XGBoost's.
enum class DataType {
  float16 = 0,
  float32 = 1,
  float64 = 2,
  long_double = 3,
  int8 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  uint8 = 8,
  uint16 = 9,
  uint32 = 10,
  uint64 = 11,
  bfloat16 = 12,
};

/// `DataTypeOf<T>::value` is the DataType of a built-in number. Specialise it for a 16-bit float type of your own.
template <class T, class = void>
struct DataTypeOf {};
template <>
struct DataTypeOf<float> : std::integral_constant<DataType, DataType::float32> {};
template <>
struct DataTypeOf<double> : std::integral_constant<DataType, DataType::float64> {};
template <>
struct DataTypeOf<long double> : std::integral_constant<DataType, DataType::long_double> {};
template <class T>
struct DataTypeOf<T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool> && sizeof(T) <= 8>> {
  // Each run of enumerators goes 8, 16, 32, 64 bits.
  static constexpr DataType value = static_cast<DataType>(
      static_cast<int>(std::is_signed_v<T> ? DataType::int8 : DataType::uint8) + (sizeof(T) == 8 ? 3 : sizeof(T) / 2));
};

/// Reductions. The bitwise ones take integers, and mean takes floats. The numbers are fixed.
enum class Op { max = 0, min = 1, sum = 2, bit_and = 3, bit_or = 4, bit_xor = 5, mean = 6, product = 7 };

/// Any std::chrono duration converts to this. As a limit, zero means none.
using Seconds = std::chrono::duration<double>;

}  // namespace RP_RELEASE_NAMESPACE

/// The enumerator's name, or "unknown".
RP_API std::string_view to_string(DataType type) noexcept;
RP_API std::string_view to_string(Op op) noexcept;

/// The library's release, such as "0.2.0".
RP_API std::string_view version() noexcept;

}  // namespace rallypoint
