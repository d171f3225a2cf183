#include "tests/device/sweeps.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <type_traits>

#include "tests/device/half_floats.hpp"

using rallypoint::DataType;
using rallypoint::Op;

namespace {

/// Small enough for every type to hold any result. For an unsigned type, -3 stands for a value near its maximum.
std::int64_t contribution(int rank, std::size_t index) {
  return static_cast<std::int64_t>((index * 5 + static_cast<std::size_t>(rank) * 7) % 13) - 3;
}

template <class Number>
Number fold(Number total, Number next, Op op) {
  if (op == Op::max || op == Op::min) return op == Op::max ? std::max(total, next) : std::min(total, next);
  if constexpr (std::is_integral_v<Number>) {
    if (op == Op::bit_and) return total & next;
    if (op == Op::bit_or) return total | next;
    if (op == Op::bit_xor) return total ^ next;
  }
  return static_cast<Number>(total + next);
}

template <class Number>
bool is_reduction_at(std::size_t index, Number actual, Op op, int world_size) {
  auto total = static_cast<Number>(contribution(0, index));
  for (int rank = 1; rank < world_size; ++rank) total = fold(total, static_cast<Number>(contribution(rank, index)), op);
  // NCCL scales each term of a mean before it sums, and bfloat16 has eight bits.
  if (op == Op::mean) return std::abs(static_cast<double>(actual) - static_cast<double>(total) / world_size) < 0.1;
  return actual == total;
}

/// One block is empty where there are several.
std::vector<std::size_t> unequal_counts(int world_size, std::size_t count) {
  std::vector<std::size_t> counts(world_size);
  for (std::size_t rank = 0; rank < counts.size(); ++rank) counts[rank] = rank == 1 ? 0 : count / (rank + 1) + rank;
  return counts;
}

std::size_t sum_before(const std::vector<std::size_t>& counts, int rank) {
  return std::reduce(counts.begin(), counts.begin() + rank);
}

template <class Stored, class Number = Stored>
void check_reductions(const Seat& seat, DataType type, Op op, std::size_t count) {
  rallypoint::Communicator& comm = seat.comm;
  const std::vector<std::size_t> counts = unequal_counts(comm.world_size(), count);
  std::vector<Stored> own((count + comm.world_size()) * comm.world_size());
  for (std::size_t index = 0; index < own.size(); ++index) {
    own[index] = static_cast<Stored>(static_cast<Number>(contribution(comm.rank(), index)));
  }
  const DeviceArray<Stored> input(own, seat.stream);
  const DeviceArray<Stored> all(own, seat.stream);
  const DeviceArray<Stored> equal(count);
  const DeviceArray<Stored> unequal(counts[comm.rank()]);
  comm.allreduce(all.data(), all.size(), type, op, seat.options());
  comm.reduce_scatter(input.data(), equal.data(), count, type, op, seat.options());
  comm.reduce_scatter(input.data(), unequal.data(), counts, type, op, seat.options());
  comm.synchronize();

  const auto check = [&](const DeviceArray<Stored>& result, std::size_t index, const std::string& name) {
    const auto is_right = [&](Stored value) {
      return is_reduction_at(index++, static_cast<Number>(value), op, comm.world_size());
    };
    expect(std::ranges::all_of(result.read(seat.stream), is_right),
           name + " of " + std::string(to_string(type)) + " by " + std::string(to_string(op)));
  };
  check(all, 0, "allreduce");
  check(equal, count * comm.rank(), "reduce_scatter");
  check(unequal, sum_before(counts, comm.rank()), "unequal reduce_scatter");
}

template <class Stored, class Number = Stored>
void check_every_operator(const Seat& seat, DataType type) {
  std::vector<Op> operators{Op::max, Op::min, Op::sum, Op::mean};
  if (std::is_integral_v<Number>) operators = {Op::max, Op::min, Op::sum, Op::bit_and, Op::bit_or, Op::bit_xor};
  for (const Op op : operators) check_reductions<Stored, Number>(seat, type, op, 29);
}

/// The numbers from `first` on. No two elements of a result are alike, so one that is misplaced shows.
std::vector<std::uint32_t> series(std::size_t first, std::size_t count) {
  std::vector<std::uint32_t> values(count);
  std::iota(values.begin(), values.end(), static_cast<std::uint32_t>(first));
  return values;
}

using Words = DeviceArray<std::uint32_t>;

void check_broadcast(const Seat& seat, std::size_t count, int root) {
  const Words data(series(seat.comm.rank(), count), seat.stream);
  seat.comm.broadcast(data.data(), count, root, seat.options());
  seat.comm.synchronize();
  expect(data.read(seat.stream) == series(root, count), "the root's data");
}

void check_allgather(const Seat& seat, std::size_t count) {
  const std::size_t offset = count * seat.comm.rank();
  const std::vector<std::uint32_t> expected = series(0, count * seat.comm.world_size());
  const Words mine(series(offset, count), seat.stream);
  const Words all(expected.size());
  std::vector<std::uint32_t> own_part_only(expected.size());
  std::ranges::copy(series(offset, count), own_part_only.data() + offset);
  const Words in_place(own_part_only, seat.stream);
  seat.comm.allgather(mine.data(), count, all.data(), seat.options());
  seat.comm.allgather(in_place.data() + offset, count, in_place.data(), seat.options());
  seat.comm.synchronize();
  expect(all.read(seat.stream) == expected && in_place.read(seat.stream) == expected, "all parts in rank order");
}

void check_allgatherv(const Seat& seat, std::size_t count) {
  std::vector<std::size_t> counts = unequal_counts(seat.comm.world_size(), count);
  const Words mine(series(sum_before(counts, seat.comm.rank()), counts[seat.comm.rank()]), seat.stream);
  std::optional<Words> all;
  const auto allocate = [&](std::size_t total) { return all.emplace(total / 4).data(); };
  const std::vector<std::size_t> sizes = seat.comm.allgatherv(mine.data(), mine.size() * 4, allocate, seat.options());
  seat.comm.synchronize();
  expect(all && all->read(seat.stream) == series(0, sum_before(counts, seat.comm.world_size())), "unequal parts");
  for (std::size_t& size : counts) size *= 4;
  expect(sizes == counts, "every rank's size");
}

void check_reduce_scatter_in_place(const Seat& seat, std::size_t count) {
  const std::size_t offset = count * seat.comm.rank();
  std::vector<std::uint32_t> expected = series(0, count * seat.comm.world_size());
  const Words data(expected, seat.stream);
  seat.comm.reduce_scatter(data.data(), data.data() + offset, count, DataType::uint32, Op::sum, seat.options());
  seat.comm.synchronize();
  for (std::size_t index = offset; index < offset + count; ++index) expected[index] *= seat.comm.world_size();
  expect(data.read(seat.stream) == expected, "this rank's block summed, and the others untouched");
}

}  // namespace

void sweep_reductions(const Seat& seat) {
  check_every_operator<Float16, float>(seat, DataType::float16);
  check_every_operator<BFloat16, float>(seat, DataType::bfloat16);
  check_every_operator<float>(seat, DataType::float32);
  check_every_operator<double>(seat, DataType::float64);
  check_every_operator<long double>(seat, DataType::long_double);
  check_every_operator<std::int8_t>(seat, DataType::int8);
  check_every_operator<std::int16_t>(seat, DataType::int16);
  check_every_operator<std::int32_t>(seat, DataType::int32);
  check_every_operator<std::int64_t>(seat, DataType::int64);
  check_every_operator<std::uint8_t>(seat, DataType::uint8);
  check_every_operator<std::uint16_t>(seat, DataType::uint16);
  check_every_operator<std::uint32_t>(seat, DataType::uint32);
  check_every_operator<std::uint64_t>(seat, DataType::uint64);
}

void sweep_collectives(const Seat& seat, std::size_t count) {
  check_reductions<long double>(seat, DataType::long_double, Op::sum, count / 4);
  check_reductions<double>(seat, DataType::float64, Op::mean, count / 2);
  check_reduce_scatter_in_place(seat, count);
  check_broadcast(seat, count, 0);
  check_broadcast(seat, count, seat.comm.world_size() - 1);
  check_allgather(seat, count);
  check_allgatherv(seat, count);
}
