#include "worker/api/argument_checks.hpp"

#include <fmt/format.h>

#include <utility>

#include "common/base/failure.hpp"
#include "common/base/limits.hpp"

namespace rallypoint::detail {

void reject_memory(const void* data, std::size_t size, std::string_view name) {
  if (data == nullptr) reject_argument(fmt::format("{} is null; expected {} bytes there", name, size));
  reject_argument(fmt::format("{} has a size of {} bytes, which no memory holds; is it negative?", name, size));
}

void reject_reduction(DataType type, Op op) {
  if (!is_valid(type)) {
    reject_argument(fmt::format(
        "type is {}; expected one of float16, bfloat16, float32, float64, long_double, int8 to int64, uint8 to uint64",
        static_cast<int>(type)));
  }
  const std::string given = is_valid(op) ? std::string(to_string(op)) : std::to_string(static_cast<int>(op));
  reject_argument(fmt::format("operator is {}; for {} expected one of max, min, sum, product, {}", given,
                              to_string(type), is_float(type) ? "mean" : "bit_and, bit_or, bit_xor"));
}

void reject_count(std::size_t count) {
  reject_argument(fmt::format("count is {}, which no memory holds; is it negative?", count));
}

void reject_rank(int rank, int size, std::string_view name) {
  reject_argument(fmt::format("{} is {}; expected a rank from 0 to {}", name, rank, size - 1));
}

void reject_options(const CallOptions& options) {
  if (options.label.size() > limits::label_bytes) {
    reject_argument(fmt::format("label has {} bytes; expected at most {}", options.label.size(), limits::label_bytes));
  }
  reject_argument(fmt::format("timeout is {}; expected seconds, or 0 for no limit", options.timeout.value().count()));
}

std::size_t checked_sum(Counts counts) {
  std::size_t sum = 0;
  for (const std::size_t count : counts) {
    if (__builtin_add_overflow(sum, count, &sum)) reject_argument("the counts add up to more than any memory holds");
  }
  return sum;
}

void expect_one_count_per_rank(Counts counts, int ranks, std::string_view name) {
  if (std::cmp_equal(counts.size(), ranks)) return;
  reject_argument(fmt::format("{} has {} entries; expected {}, one for each rank", name, counts.size(), ranks));
}

void expect_separate(std::span<const std::byte> input, std::span<const std::byte> output) {
  if (overlap(input, output)) reject_argument("the input overlaps the output; expected separate memory");
}

void expect_separate_or_own_part(std::span<const std::byte> part, std::span<const std::byte> whole,
                                 std::size_t offset) {
  if (!overlap(part, whole) || part.data() == whole.data() + offset) return;
  reject_argument("the input overlaps the output; expected separate memory, or exactly this rank's part of the larger");
}

void expect_on_host(const CallOptions& options, CallKind kind) {
  if (!options.cuda) return;
  throw Error(ErrorCode::unsupported,
              fmt::format("{} takes no device buffers; copy them to the host", to_string(kind)));
}

}  // namespace rallypoint::detail
