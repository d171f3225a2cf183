#pragma once

#include <rallypoint/types.hpp>

#include <cstddef>

namespace rallypoint::detail {

/// out[i] = left[i] op right[i] for `count` elements. `out` may be `left` or `right`, and nothing needs alignment.
using ReduceKernel = void (*)(std::byte* out, const std::byte* left, const std::byte* right, std::size_t count);

/// The fastest kernel that this CPU runs. All give the same bits, in whichever order they get the operands: every NaN
/// that comes out is the same one, and -0 is less than +0. For `mean` it sums; 16-bit floats want
/// `ShortFloatSum` for that. Their product is rounded to 16 bits at each step. Integers wrap. Throws `invalid_argument`
/// unless both values are valid and `applies_to(op, type)`.
ReduceKernel reduce_kernel(DataType type, Op op);

/// memcpy, which also takes the null pointers of empty buffers, and a `to` that is `from`.
void copy_bytes(std::byte* to, const std::byte* from, std::size_t size);

/// Turns sums of floats into means.
void divide(std::byte* values, std::size_t count, DataType type, int divisor);

}  // namespace rallypoint::detail
