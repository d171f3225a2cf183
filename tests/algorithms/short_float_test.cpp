#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <vector>

#include "tests/algorithms/engine_group.hpp"
#include "tests/conformance/reference.hpp"

namespace rallypoint::detail::testing {
namespace {

struct ShortFormat {
  DataType type;
  long double largest;
  long double smallest;
  /// The most that one rounding changes a normal value by, as a share of it.
  long double rounding;
};

constexpr ShortFormat float16{DataType::float16, 65504, 0x1p-24L, 0x1p-11L};
constexpr ShortFormat bfloat16{DataType::bfloat16, 0xffp120L, 0x1p-133L, 0x1p-8L};

/// What each rank holds in one element.
using Column = std::function<long double(int rank)>;

/// Columns whose subtotals all fit the format.
std::vector<Column> modest_columns(const ShortFormat& format) {
  return {[=](int /*rank*/) { return format.smallest; }, [=](int rank) { return rank == 0 ? 1 / format.rounding : 1; },
          [](int /*rank*/) { return 255.0L / 128; }, [](int rank) { return (rank * 37 % 101) / 8.0L; },
          [](int rank) { return -(rank * 53 % 251) / 64.0L; }};
}

std::vector<Column> overflowing_columns(const ShortFormat& format) {
  std::vector columns = modest_columns(format);
  columns.emplace_back([=](int /*rank*/) { return format.largest; });
  columns.emplace_back([=](int rank) { return rank < 2 ? -format.largest : rank == 2 ? format.largest : 0; });
  return columns;
}

/// A reduction of `count` elements, in which the columns repeat.
struct ShortFloatJob {
  ShortFormat format;
  Op op;
  std::vector<Column> columns;
  int world_size;
  std::size_t count;
  /// How often the result may have been rounded to 16 bits.
  int roundings;

  [[nodiscard]] Bytes input_of(int rank) const {
    std::vector<long double> row(columns.size());
    std::ranges::transform(columns, row.begin(), [&](const Column& column) { return column(rank); });
    Bytes input = reference::floats(format.type, row);
    for (std::size_t filled = input.size(); filled < 2 * count; filled *= 2) {
      input.resize(2 * filled);
      std::memcpy(&input[filled], input.data(), filled);
    }
    input.resize(2 * count);
    return input;
  }

  [[nodiscard]] bool is_close(long double found, const Column& column) const {
    long double exact = 0;
    long double magnitudes = 0;
    for (int rank = 0; rank < world_size; ++rank) {
      exact += column(rank);
      magnitudes += std::abs(column(rank));
    }
    const int divisor = op == Op::mean ? world_size : 1;
    if (std::abs(exact / divisor) > format.largest) return std::isinf(found) && (found < 0) == (exact < 0);
    const long double allowed = (roundings + 0.01L) * format.rounding * magnitudes / divisor;
    return std::abs(found - (exact / divisor)) <= allowed;
  }

  /// `part` starts at element `first` of the result. Only where it does not repeat itself is it looked at closely.
  [[nodiscard]] bool is_right(const Bytes& part, std::size_t first) const {
    const std::size_t period = columns.size();
    const std::byte* const bytes = part.data();
    for (std::size_t i = 0; 2 * i < part.size(); ++i) {
      const std::size_t run = std::min<std::size_t>(part.size() / 2 - i, 256);
      if (i >= period && std::memcmp(bytes + (2 * i), bytes + (2 * (i - period)), 2 * run) == 0) {
        i += run - 1;
      } else if (!is_close(reference::float_at(part, format.type, i), columns[(first + i) % period])) {
        return false;
      }
    }
    return true;
  }

  [[nodiscard]] bool allreduce(Engine& engine, int rank) const {
    Bytes values = input_of(rank);
    engine.perform(
        {.call = {.kind = CallKind::allreduce, .count = count, .type = format.type, .op = op}, .output = values});
    return is_right(values, 0);
  }

  [[nodiscard]] bool reduce_scatter(Engine& engine, int rank) const {
    std::vector<std::size_t> counts(world_size, count / world_size);
    counts.back() += count % world_size;
    const Bytes all = input_of(rank);
    Bytes mine(2 * counts[rank]);
    engine.perform({.call = {.kind = CallKind::reduce_scatter, .type = format.type, .op = op},
                    .input = all,
                    .output = mine,
                    .counts = counts});
    return is_right(mine, rank * (count / world_size));
  }
};

void check_short_floats(const std::vector<int>& hosts, int cpus, const std::vector<ShortFormat>& formats,
                        const std::vector<std::size_t>& counts, int roundings) {
  std::vector<ShortFloatJob> jobs;
  for (const ShortFormat& format : formats) {
    for (const Op op : {Op::mean, Op::sum}) {
      for (const std::size_t count : counts) {
        const int world_size = static_cast<int>(hosts.size());
        jobs.push_back({format, op, modest_columns(format), world_size, count, roundings});
        jobs.push_back({format, op, overflowing_columns(format), world_size, count, roundings});
      }
    }
  }
  for (const bool shared_memory : {false, true}) {
    EngineGroup(hosts, cpus, shared_memory).run([&](int rank, Engine& engine) {
      for (const ShortFloatJob& job : jobs) {
        INFO(to_string(job.op), " of ", job.count, " ", to_string(job.format.type), " in ", job.columns.size(),
             " columns, rank ", rank, " of ", job.world_size, ", shared memory ", shared_memory);
        CHECK(job.allreduce(engine, rank));
        CHECK(job.reduce_scatter(engine, rank));
      }
      engine.close({});
    });
  }
}

/// One for each algorithm. On one host, the last takes two blocks.
std::vector<std::size_t> short_float_counts() { return {7, 5'003, 40'003, 270'001}; }

}  // namespace

TEST_CASE("on one host, 16-bit floats are rounded once, and overflow only if the result does not fit") {
  check_short_floats(std::vector<int>(2), 8, {float16, bfloat16}, short_float_counts(), 1);
  check_short_floats(std::vector<int>(3), 8, {float16}, short_float_counts(), 1);
  check_short_floats(std::vector<int>(4), 8, {bfloat16}, short_float_counts(), 1);
  check_short_floats(std::vector<int>(4), 1, {float16}, short_float_counts(), 1);
  check_short_floats(std::vector<int>(19), 2, {bfloat16}, {7, 5'003}, 1);
}

TEST_CASE("across hosts, 16-bit floats keep tiny values, and overflow only if the result does not fit") {
  check_short_floats({0, 1}, 8, {float16}, {7, 5'003}, 1);
  // Each host rounds its subtotal, which together counts as one rounding. Then each addition rounds, and the division.
  check_short_floats({0, 1, 0, 2, 1}, 8, {float16, bfloat16}, {7, 5'003, 40'003}, 4);
  check_short_floats({0, 1, 0}, 8, {bfloat16}, {4'200'009}, 3);    // Two blocks, and two windows.
  check_short_floats({0, 1, 0, 1, 1}, 8, {float16}, {70'001}, 3);  // On rails.
  check_short_floats({0, 0, 0, 1, 2, 2}, 8, {float16, bfloat16}, {7, 2'047}, 1);
}

TEST_CASE("the error of a bfloat16 sum does not keep growing with the hosts") {
  std::vector<int> hosts(17);
  std::iota(hosts.begin(), hosts.end(), 0);
  check_short_floats(hosts, 8, {bfloat16}, {5'003}, 1);
}

}  // namespace rallypoint::detail::testing
