#pragma once

#include <rallypoint/types.hpp>

#include <cstdint>

namespace rallypoint::model {

/// Calls `visit` with a zero of the C++ type that `type` stands for. These are the types that programs use.
template <class Visit>
auto with_type(DataType type, const Visit& visit) {
  switch (type) {
    case DataType::float32:
      return visit(float{});
    case DataType::float64:
      return visit(double{});
    case DataType::int32:
      return visit(std::int32_t{});
    case DataType::uint64:
      return visit(std::uint64_t{});
    default:
      return visit(std::uint8_t{});
  }
}

inline std::size_t width_of(DataType type) {
  return with_type(type, [](auto zero) { return sizeof zero; });
}

inline bool is_floating(DataType type) { return type == DataType::float32 || type == DataType::float64; }

}  // namespace rallypoint::model
