#pragma once

#include <rallypoint/worker.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

/// Reductions done one element at a time, in a way that shares nothing with the library's.
namespace rallypoint::detail::reference {

/// Every type with every operator that applies to it.
std::vector<std::pair<DataType, Op>> reductions();

Bytes random_bytes(std::size_t size, std::uint64_t seed);

/// `values`, rounded to the nearest of a float `type`.
Bytes floats(DataType type, const std::vector<long double>& values);
long double float_at(const Bytes& buffer, DataType type, std::size_t index);

/// Random elements. Floats are powers of two so near 1 that the sum or the product of 33 is exact in any order.
Bytes exact_elements(DataType type, std::size_t count, std::uint64_t seed);

/// Folds the parts from left to right. Sums and means of 16-bit floats are worked out in long double, and rounded once.
Bytes reduce(const std::vector<Bytes>& parts, DataType type, Op op);

}  // namespace rallypoint::detail::reference
