#pragma once

#include <rallypoint/export.h>

#include <chrono>
#include <string_view>

namespace rallypoint {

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

/// Reductions. The bitwise ones take integers, and mean takes floats. The numbers are fixed.
enum class Op { max = 0, min = 1, sum = 2, bit_and = 3, bit_or = 4, bit_xor = 5, mean = 6 };

/// Any std::chrono duration converts to this. As a limit, zero means none.
using Seconds = std::chrono::duration<double>;

/// The enumerator's name, or "unknown".
RP_API std::string_view to_string(DataType type) noexcept;
RP_API std::string_view to_string(Op op) noexcept;

/// The library's release, such as "0.1.0".
RP_API std::string_view version() noexcept;

}  // namespace rallypoint
