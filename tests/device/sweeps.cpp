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
std::int64_t contribution(int rank, std::size_t index, Op op) {
  // Only three ranks give more than a sign, so that a product is exact in any order.
  if (op == Op::product && rank > 2) return (index + static_cast<std::size_t>(rank)) % 3 == 0 ? -1 : 1;
  if (op == Op::product) return static_cast<std::int64_t>((index + static_cast<std::size_t>(rank) * 2) % 9) - 3;
  return static_cast<std::int64_t>((index * 5 + static_cast<std::size_t>(rank) * 7) % 13) - 3;
}

template <class Number>
Number fold(Number total, Number next, Op op) {
  if (op == Op::max || op == Op::min) return op == Op::max ? std::max(total, next) : std::min(total, next);
  if constexpr (std::is_integral_v<Number>) {
    if (op == Op::product)
      return static_cast<Number>(static_cast<std::uint64_t>(total) * static_cast<std::uint64_t>(next));
    if (op == Op::bit_and) return total & next;
    if (op == Op::bit_or) return total | next;
    if (op == Op::bit_xor) return total ^ next;
  }
  return static_cast<Number>(op == Op::product ? total * next : total + next);
}

template <class Number>
bool is_reduction_at(std::size_t index, Number actual, Op op, int world_size) {
  auto total = static_cast<Number>(contribution(0, index, op));
  for (int rank = 1; rank < world_size; ++rank)
    total = fold(total, static_cast<Number>(contribution(rank, index, op)), op);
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
void check_reductions(const Place& place, DataType type, Op op, std::size_t count) {
  rallypoint::Communicator& comm = place.comm;
  const std::vector<std::size_t> counts = unequal_counts(comm.world_size(), count);
  std::vector<Stored> own((count + comm.world_size()) * comm.world_size());
  for (std::size_t index = 0; index < own.size(); ++index) {
    own[index] = static_cast<Stored>(static_cast<Number>(contribution(comm.rank(), index, op)));
  }
  const DeviceArray<Stored> input(own, place.stream);
  const DeviceArray<Stored> all(own, place.stream);
  const DeviceArray<Stored> rooted(own, place.stream);
  const DeviceArray<Stored> equal(count);
  const DeviceArray<Stored> unequal(counts[comm.rank()]);
  comm.allreduce(all.data(), all.size(), type, op, place.options());
  const int root = comm.world_size() - 1;
  comm.reduce(rooted.data(), rooted.size(), type, op, root, place.options());
  comm.reduce_scatter(input.data(), equal.data(), count, type, op, place.options());
  comm.reduce_scatter(input.data(), unequal.data(), counts, type, op, place.options());
  comm.synchronize();

  const auto check = [&](const DeviceArray<Stored>& result, std::size_t index, const std::string& name) {
    const auto is_right = [&](Stored value) {
      return is_reduction_at(index++, static_cast<Number>(value), op, comm.world_size());
    };
    expect(std::ranges::all_of(result.read(place.stream), is_right),
           name + " of " + std::string(to_string(type)) + " by " + std::string(to_string(op)));
  };
  check(all, 0, "allreduce");
  if (comm.rank() == root) {
    check(rooted, 0, "reduce");
  } else {
    const auto as_number = [](Stored value) { return static_cast<Number>(value); };
    expect(std::ranges::equal(rooted.read(place.stream), own, {}, as_number, as_number), "no change off the root");
  }
  check(equal, count * comm.rank(), "reduce_scatter");
  check(unequal, sum_before(counts, comm.rank()), "unequal reduce_scatter");
}

template <class Stored, class Number = Stored>
void check_every_operator(const Place& place, DataType type) {
  std::vector<Op> operators{Op::max, Op::min, Op::sum, Op::mean};
  if (std::is_integral_v<Number>) operators = {Op::max, Op::min, Op::sum, Op::bit_and, Op::bit_or, Op::bit_xor};
  operators.push_back(Op::product);
  for (const Op op : operators) check_reductions<Stored, Number>(place, type, op, 29);
}

/// The numbers from `first` on. No two elements of a result are alike, so one that is misplaced shows.
std::vector<std::uint32_t> series(std::size_t first, std::size_t count) {
  std::vector<std::uint32_t> values(count);
  std::iota(values.begin(), values.end(), static_cast<std::uint32_t>(first));
  return values;
}

using Words = DeviceArray<std::uint32_t>;

void check_broadcast(const Place& place, std::size_t count, int root) {
  const Words data(series(place.comm.rank(), count), place.stream);
  place.comm.broadcast(data.data(), count, root, place.options());
  place.comm.synchronize();
  expect(data.read(place.stream) == series(root, count), "the root's data");
}

void check_allgather(const Place& place, std::size_t count) {
  const std::size_t offset = count * place.comm.rank();
  const std::vector<std::uint32_t> expected = series(0, count * place.comm.world_size());
  const Words mine(series(offset, count), place.stream);
  const Words all(expected.size());
  std::vector<std::uint32_t> own_part_only(expected.size());
  std::ranges::copy(series(offset, count), own_part_only.data() + offset);
  const Words in_place(own_part_only, place.stream);
  place.comm.allgather(mine.data(), count, all.data(), place.options());
  place.comm.allgather(in_place.data() + offset, count, in_place.data(), place.options());
  place.comm.synchronize();
  expect(all.read(place.stream) == expected && in_place.read(place.stream) == expected, "all parts in rank order");
}

void check_allgatherv(const Place& place, std::size_t count) {
  std::vector<std::size_t> counts = unequal_counts(place.comm.world_size(), count);
  const Words mine(series(sum_before(counts, place.comm.rank()), counts[place.comm.rank()]), place.stream);
  std::optional<Words> all;
  const auto allocate = [&](std::size_t total) { return all.emplace(total / 4).data(); };
  const std::vector<std::size_t> sizes = place.comm.allgatherv(mine.data(), mine.size() * 4, allocate, place.options());
  place.comm.synchronize();
  expect(all && all->read(place.stream) == series(0, sum_before(counts, place.comm.world_size())), "unequal parts");
  for (std::size_t& size : counts) size *= 4;
  expect(sizes == counts, "every rank's size");
}

/// The root's own block stays where it is if `in_place`.
void check_scatter_and_gather(const Place& place, std::size_t count, int root, bool in_place) {
  const bool is_root = place.comm.rank() == root;
  const std::size_t offset = count * place.comm.rank();
  const std::vector<std::uint32_t> whole = series(0, is_root ? count * place.comm.world_size() : 0);
  const Words source(whole, place.stream);
  const Words block(count);
  const Words target(whole.size());
  const bool stays = is_root && in_place;
  place.comm.scatter(source.data(), stays ? source.data() + offset : block.data(), count, root, place.options());
  if (stays) {
    place.comm.gather(source.data() + offset, count, source.data(), root, place.options());
  } else {
    place.comm.gather(block.data(), count, target.data(), root, place.options());
  }
  place.comm.synchronize();
  expect(stays || block.read(place.stream) == series(offset, count), "this rank's block");
  expect((stays ? source : target).read(place.stream) == whole, "all blocks back at the root");
}

void check_alltoall(const Place& place, std::size_t count) {
  const std::size_t total = count * place.comm.world_size();
  const Words input(series(total * place.comm.rank(), total), place.stream);
  const Words output(total);
  place.comm.alltoall(input.data(), output.data(), count, place.options());
  place.comm.synchronize();
  std::vector<std::uint32_t> expected;
  for (int sender = 0; sender < place.comm.world_size(); ++sender) {
    const std::vector<std::uint32_t> block = series(total * sender + count * place.comm.rank(), count);
    expected.insert(expected.end(), block.begin(), block.end());
  }
  expect(output.read(place.stream) == expected, "each rank's block for this one");
}

void check_reduce_scatter_in_place(const Place& place, std::size_t count) {
  const std::size_t offset = count * place.comm.rank();
  std::vector<std::uint32_t> expected = series(0, count * place.comm.world_size());
  const Words data(expected, place.stream);
  place.comm.reduce_scatter(data.data(), data.data() + offset, count, DataType::uint32, Op::sum, place.options());
  place.comm.synchronize();
  for (std::size_t index = offset; index < offset + count; ++index) expected[index] *= place.comm.world_size();
  expect(data.read(place.stream) == expected, "this rank's block summed, and the others untouched");
}

}  // namespace

void sweep_reductions(const Place& place) {
  check_every_operator<Float16, float>(place, DataType::float16);
  check_every_operator<BFloat16, float>(place, DataType::bfloat16);
  check_every_operator<float>(place, DataType::float32);
  check_every_operator<double>(place, DataType::float64);
  check_every_operator<long double>(place, DataType::long_double);
  check_every_operator<std::int8_t>(place, DataType::int8);
  check_every_operator<std::int16_t>(place, DataType::int16);
  check_every_operator<std::int32_t>(place, DataType::int32);
  check_every_operator<std::int64_t>(place, DataType::int64);
  check_every_operator<std::uint8_t>(place, DataType::uint8);
  check_every_operator<std::uint16_t>(place, DataType::uint16);
  check_every_operator<std::uint32_t>(place, DataType::uint32);
  check_every_operator<std::uint64_t>(place, DataType::uint64);
}

void sweep_collectives(const Place& place, std::size_t count) {
  check_reductions<long double>(place, DataType::long_double, Op::sum, count / 4);
  check_reductions<double>(place, DataType::float64, Op::mean, count / 2);
  check_reduce_scatter_in_place(place, count);
  check_broadcast(place, count, 0);
  check_broadcast(place, count, place.comm.world_size() - 1);
  check_allgather(place, count);
  check_allgatherv(place, count);
  check_scatter_and_gather(place, count, 0, true);
  check_scatter_and_gather(place, count, place.comm.world_size() - 1, false);
  check_alltoall(place, count);
}
