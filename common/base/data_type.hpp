#pragma once

#include <rallypoint/types.hpp>

#include <array>
#include <cstddef>

namespace rallypoint::detail {

constexpr bool is_valid(DataType type) { return type >= DataType::float16 && type <= DataType::bfloat16; }
constexpr bool is_valid(Op op) { return op >= Op::max && op <= Op::product; }
constexpr bool is_float(DataType type) { return type <= DataType::long_double || type == DataType::bfloat16; }
constexpr bool is_bitwise(Op op) { return op >= Op::bit_and && op <= Op::bit_xor; }
constexpr bool applies_to(Op op, DataType type) { return is_float(type) ? !is_bitwise(op) : op != Op::mean; }

constexpr std::size_t size_of(DataType type) {
  constexpr std::array<std::size_t, 13> sizes{2, 4, 8, sizeof(long double), 1, 2, 4, 8, 1, 2, 4, 8, 2};
  return sizes[static_cast<std::size_t>(type)];
}

}  // namespace rallypoint::detail
