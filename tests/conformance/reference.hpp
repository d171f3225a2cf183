#pragma once

#include <rallypoint/types.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

/// Reductions done one element at a time, in a way that shares nothing with the library's.
namespace rallypoint::reference {

using Buffer = std::vector<std::byte>;

/// Every type with every operator that applies to it.
std::vector<std::pair<DataType, Op>> reductions();

Buffer random_bytes(std::size_t size, std::uint64_t seed);

/// `values`, rounded to the nearest of a float `type`.
Buffer floats(DataType type, const std::vector<long double>& values);
long double float_at(const Buffer& buffer, DataType type, std::size_t index);

/// Random elements. Floats are whole and so small that the sum of 33 is exact in any order.
Buffer exact_elements(DataType type, std::size_t count, std::uint64_t seed);

/// Folds the parts from left to right.
Buffer reduce(const std::vector<Buffer>& parts, DataType type, Op op);

}  // namespace rallypoint::reference
