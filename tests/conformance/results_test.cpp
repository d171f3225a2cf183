#include <doctest/doctest.h>
#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <set>

#include "common/base/data_type.hpp"
#include "tests/conformance/job.hpp"
#include "tests/conformance/memory.hpp"

namespace rallypoint::detail::conformance {
namespace {

using Sizes = std::vector<std::size_t>;

/// One collective, with its inputs and its expected result worked out beforehand.
struct Trial {
  std::string name;
  std::function<bool(Communicator&, const Memory&)> gives_expected_result;
};

void run_trials(int world_size, const std::vector<Trial>& trials) {
  expect_success(run_job(world_size, [&](Communicator& comm) {
    const Memory memory(comm);
    for (const Trial& trial : trials) {
      CHECK_MESSAGE(trial.gives_expected_result(comm, memory),
                    fmt::format("{} on rank {} of {}", trial.name, comm.rank(), world_size));
    }
  }));
}

/// Ranges compare byte by byte in a build without optimisation, which would be most of this suite's time.
bool holds(const Bytes& actual, const Bytes& expected, std::size_t offset = 0) {
  return offset + actual.size() <= expected.size() &&
         (actual.empty() || std::memcmp(actual.data(), &expected[offset], actual.size()) == 0);
}

std::size_t total_before(const Sizes& sizes, int rank) { return std::reduce(sizes.begin(), sizes.begin() + rank); }

/// Some are empty.
Sizes uneven(int world_size, std::size_t typical) {
  Sizes sizes(world_size);
  for (int rank = 0; rank < world_size; ++rank) sizes[rank] = typical * ((rank + 2) % 3);
  return sizes;
}

Bytes slice(const Bytes& whole, std::size_t offset, std::size_t size) {
  return {whole.data() + offset, whole.data() + offset + size};
}

struct Reduction {
  Reduction(int world_size, std::size_t count, DataType type, Op op)
      : count(count), type(type), op(op), name(fmt::format("{} {}, {}", count, to_string(type), to_string(op))) {
    for (int rank = 0; rank < world_size; ++rank)
      inputs.push_back(reference::exact_elements(type, count, rank + count));
    result = reference::reduce(inputs, type, op);
  }

  std::size_t count;
  DataType type;
  Op op;
  std::string name;
  std::vector<Bytes> inputs;
  Bytes result;
};

Trial allreduce(const Reduction& job) {
  return {"allreduce of " + job.name, [job](Communicator& comm, const Memory& memory) {
            auto values = memory.hold(job.inputs[comm.rank()]);
            comm.allreduce(values.data(), job.count, job.type, job.op, memory.options);
            return holds(values.read(), job.result);
          }};
}

/// With `counts`, or else in equal blocks, for which the elements that do not divide are left out.
Trial reduce_scatter(const Reduction& job, const Sizes& counts = {}) {
  return {fmt::format("{} reduce_scatter of {}", counts.empty() ? "even" : "uneven", job.name),
          [job, counts](Communicator& comm, const Memory& memory) {
            const Sizes blocks = counts.empty() ? Sizes(comm.world_size(), job.count / comm.world_size()) : counts;
            auto input = memory.hold(job.inputs[comm.rank()]);
            auto output = memory.room(blocks[comm.rank()] * size_of(job.type));
            if (counts.empty()) {
              comm.reduce_scatter(input.data(), output.data(), blocks[0], job.type, job.op, memory.options);
            } else {
              comm.reduce_scatter(input.data(), output.data(), counts, job.type, job.op, memory.options);
            }
            const bool keeps_input = holds(input.read(), job.inputs[comm.rank()]);
            return holds(output.read(), job.result, total_before(blocks, comm.rank()) * size_of(job.type)) &&
                   keeps_input;
          }};
}

/// All three ways to reduce.
void add_reductions(std::vector<Trial>& trials, const Reduction& job) {
  const auto world_size = static_cast<int>(job.inputs.size());
  // NCCL scales the terms of a mean before it adds them, which is exact only for a power of two.
  const bool uses_nccl = on_device() && backend_under_test() == "shared-memory";
  if (uses_nccl && job.op == Op::mean && !std::has_single_bit(job.inputs.size())) return;
  Sizes counts = uneven(world_size, job.count / (world_size + 1));
  counts.back() += job.count - total_before(counts, world_size);
  trials.insert(trials.end(), {allreduce(job), reduce_scatter(job), reduce_scatter(job, counts)});
}

Trial broadcast(std::size_t size, int root) {
  return {fmt::format("broadcast of {} bytes from {}", size, root),
          [=, sent = reference::random_bytes(size, root)](Communicator& comm, const Memory& memory) {
            auto buffer = comm.rank() == root ? memory.hold(sent) : memory.room(size);
            comm.broadcast(buffer.data(), size, root, memory.options);
            return holds(buffer.read(), sent);
          }};
}

Trial allgather(int world_size, std::size_t size, bool in_place) {
  return {fmt::format("allgather of {} bytes{}", size, in_place ? " in place" : ""),
          [=, whole = reference::random_bytes(size * world_size, size)](Communicator& comm, const Memory& memory) {
            const std::size_t offset = size * comm.rank();
            Bytes start(whole.size());
            if (in_place) std::copy_n(whole.data() + offset, size, start.data() + offset);
            auto all = memory.hold(std::move(start));
            auto mine = memory.hold(slice(whole, offset, size));
            comm.allgather(in_place ? all.data() + offset : mine.data(), size, all.data(), memory.options);
            return holds(all.read(), whole);
          }};
}

Trial allgatherv(int world_size, std::size_t typical) {
  const Sizes sizes = uneven(world_size, typical);
  const Bytes whole = reference::random_bytes(total_before(sizes, world_size), typical);
  return {fmt::format("allgatherv of about {} bytes", typical), [=](Communicator& comm, const Memory& memory) {
            auto mine = memory.hold(slice(whole, total_before(sizes, comm.rank()), sizes[comm.rank()]));
            auto all = memory.room(whole.size());
            const auto allocate = [&](std::size_t total) -> void* {
              return total == whole.size() ? all.data() : nullptr;
            };
            const Sizes found = comm.allgatherv(mine.data(), sizes[comm.rank()], allocate, memory.options);
            return holds(all.read(), whole) && found == sizes;
          }};
}

/// Concatenation shows a value that is lost, repeated or out of order. On one host, the order is that of the ranks.
Trial allreducev(int world_size, std::size_t typical) {
  const Sizes sizes = uneven(world_size, typical);
  const Bytes whole = reference::random_bytes(total_before(sizes, world_size), typical);
  return {fmt::format("allreducev of about {} bytes", typical), [=](Communicator& comm, const Memory& /*host only*/) {
            Bytes value = slice(whole, total_before(sizes, comm.rank()), sizes[comm.rank()]);
            comm.allreducev(value,
                            [](Bytes& sum, const Bytes& next) { sum.insert(sum.end(), next.begin(), next.end()); });
            return value.size() == whole.size() && holds(value, whole);
          }};
}

void add_movements(std::vector<Trial>& trials, int world_size, std::size_t size) {
  trials.insert(trials.end(), {allgather(world_size, size, size % 2 == 1), allgatherv(world_size, size),
                               allreducev(world_size, size)});
}

TEST_CASE("every type and operator gives what a serial reduction does") {
  for (const int world_size : worlds({3, 4})) {
    std::vector<Trial> trials;
    for (const auto& [type, op] : reference::reductions()) add_reductions(trials, Reduction(world_size, 151, type, op));
    run_trials(world_size, trials);
  }
}

TEST_CASE("every collective works at every world size, with awkward counts") {
  const auto reductions = reference::reductions();
  std::size_t turn = 0;
  for (const int world_size :
       worlds(on_device() ? std::vector{1, 2, 5} : std::vector{1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 33})) {
    std::vector<Trial> trials;
    for (const std::size_t count : std::set{0, 1, world_size - 1, world_size, (7 * world_size) + 3}) {
      const auto& [type, op] = reductions[turn++ * 3 % reductions.size()];
      add_reductions(trials, Reduction(world_size, count, type, op));
      add_movements(trials, world_size, count);
      trials.push_back(broadcast(count, static_cast<int>(turn % world_size)));
    }
    for (int root = 0; root < world_size; ++root) trials.push_back(broadcast(13, root));
    run_trials(world_size, trials);
  }
}

// Every limit in the choice of an algorithm, or in cutting a buffer up, is a power of two or that times the world size.
TEST_CASE("results are right on both sides of every size at which the method changes") {
  for (const int world_size : worlds(on_device() ? std::vector{2} : std::vector{2, 3, 4})) {
    std::set<std::size_t> limits;
    for (std::size_t size = 4 << 10; size <= (4 << 20); size *= 2) {
      if (world_size == 2 || size <= (2 << 20)) limits.insert(size);
      if (size <= (512 << 10)) limits.insert(size * world_size);
    }
    std::vector<Trial> trials;
    for (const std::size_t limit : limits) {
      for (const std::size_t size : {limit, limit + (8 * world_size)}) {
        const Reduction job(world_size, size / 8, DataType::uint64, Op::sum);
        trials.insert(trials.end(), {allreduce(job), reduce_scatter(job), broadcast(size, world_size - 1),
                                     allgather(world_size, size / world_size, size == limit)});
      }
    }
    add_reductions(trials, Reduction(world_size, 300'007, DataType::float32, Op::mean));
    add_movements(trials, world_size, 700'001);
    run_trials(world_size, trials);
  }
}

/// Returns rank 0's result, having checked that the others have the same bits and that it is near the true sum.
std::vector<float> sum_with_rounding(int world_size, std::size_t count) {
  const auto term = [](int rank, std::size_t index) {
    return 1.0F / static_cast<float>(3 + (rank * 7) + (index % 1009));
  };
  std::vector<Bytes> results(world_size);
  expect_success(run_job(world_size, [&](Communicator& comm) {
    Bytes terms(count * sizeof(float));
    for (std::size_t i = 0; i < count; ++i) reinterpret_cast<float*>(terms.data())[i] = term(comm.rank(), i);
    const Memory memory(comm);
    auto values = memory.hold(terms);
    comm.allreduce(values.data(), count, DataType::float32, Op::sum, memory.options);
    results[comm.rank()] = values.read();
  }));
  for (const Bytes& result : results) REQUIRE((result.size() == count * sizeof(float) && holds(result, results[0])));
  std::vector<float> sums(count);
  std::memcpy(sums.data(), results[0].data(), results[0].size());
  double last = 0;
  for (int rank = 0; rank < world_size; ++rank) last += term(rank, count - 1);
  CHECK(sums.back() == doctest::Approx(last).scale(0));
  return sums;
}

TEST_CASE("a list that takes several windows is reduced and broadcast whole" * doctest::skip(on_device())) {
  const int world_size = worlds({3}).front();
  expect_success(run_job(world_size, [&](Communicator& comm) {
    std::vector<Bytes> parts;
    std::vector<Buffer> list;
    parts.reserve(16);
    for (const std::size_t size : {3, 8'400'001, 0}) parts.emplace_back(size);
    while (parts.size() < 16) parts.emplace_back(700'001);
    list.reserve(parts.size());
    for (Bytes& part : parts) list.push_back({part.data(), part.size(), DataType::uint8});
    const auto fill = [&](Bytes& part, int offset) {
      std::ranges::fill(part, std::byte(&part - parts.data() + offset));
    };
    const auto check_all = [&](int factor, int offset) {
      for (const Bytes& part : parts)
        CHECK(holds(part, Bytes(part.size(), std::byte((&part - parts.data()) * factor + offset))));
    };
    for (Bytes& part : parts) fill(part, comm.rank());
    comm.allreduce(list, Op::sum);
    check_all(world_size, world_size * (world_size - 1) / 2);
    for (Bytes& part : parts) fill(part, comm.rank());
    comm.broadcast_list(list, world_size - 1);
    check_all(1, world_size - 1);
  }));
}

TEST_CASE("sums that round have the same bits on all ranks, and again in the next job") {
  for (const int world_size : worlds({3, 6})) {
    for (const std::size_t count : {1009, 100'003}) {
      CHECK((sum_with_rounding(world_size, count) == sum_with_rounding(world_size, count)));
    }
  }
}

TEST_CASE("a mean of 16-bit floats neither overflows nor loses tiny values" * doctest::skip(on_device())) {
  const std::map<DataType, std::vector<long double>> extremes{{DataType::float16, {65504, -40000, 0x1p-24L}},
                                                              {DataType::bfloat16, {0xffp120L, -0x1p127L, 0x1p-133L}}};
  for (const int world_size : worlds({2, 3, 4})) {
    std::vector<Trial> trials;
    for (const auto& [type, values] : extremes) {
      Reduction job(world_size, 3'000, type, Op::mean);
      std::vector<long double> terms;
      while (terms.size() < job.count) terms.insert(terms.end(), values.begin(), values.end());
      job.result = reference::floats(type, terms);
      job.inputs.assign(world_size, job.result);
      add_reductions(trials, job);
    }
    run_trials(world_size, trials);
  }
}

TEST_CASE("one rank's NaN is every rank's maximum and minimum" * doctest::skip(on_device())) {
  const int world_size = worlds({5}).front();
  expect_success(run_job(world_size, [&](Communicator& comm) {
    for (const Op op : {Op::max, Op::min}) {
      std::vector<double> values(world_size + 1, 2.0);
      values[comm.rank()] = std::nan("");
      comm.allreduce(values, op);
      for (int rank = 0; rank < world_size; ++rank) CHECK(std::isnan(values[rank]));
      CHECK(values.back() == 2.0);
    }
  }));
}

}  // namespace
}  // namespace rallypoint::detail::conformance
