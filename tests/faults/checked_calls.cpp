#include "checked_calls.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>

namespace puppet {
namespace {

using Values = std::vector<std::uint32_t>;

/// Elements `first` onwards of a pattern that is linear in `factor`, so that sums over ranks are easy to predict.
Values pattern(const Call& call, int factor, std::size_t count, std::size_t first = 0) {
  Values values(count);
  std::uint32_t* const data = values.data();
  for (std::size_t i = 0; i < count; ++i) {
    data[i] = static_cast<std::uint32_t>(factor) * static_cast<std::uint32_t>(first + i + call.salt + 1);
  }
  return values;
}

void check(const Call& call, const Values& result, const Values& expected) {
  if (call.type == rallypoint::DataType::int32 && call.op == rallypoint::Op::sum && result != expected) {
    throw std::logic_error(call.kind + " returned a wrong result");
  }
}

struct Progress {
  std::uint64_t steps;
  std::uint64_t digest;
  std::uint64_t done;
};

}  // namespace

void call_and_check(rallypoint::Communicator& comm, const Call& call) {
  const int world = comm.world_size();
  const int my_factor = comm.rank() + 1;
  const int all_factors = world * (world + 1) / 2;
  const std::size_t bytes = call.count * sizeof(std::uint32_t);
  const std::size_t all_count = call.count * static_cast<std::size_t>(world);
  Values data = pattern(call, my_factor, call.count);

  if (call.kind == "allreduce") {
    comm.allreduce(data.data(), call.count, call.type, call.op, call.options);
    check(call, data, pattern(call, all_factors, call.count));
  } else if (call.kind == "broadcast") {
    comm.broadcast(static_cast<void*>(data.data()), bytes, call.root, call.options);
    check(call, data, pattern(call, call.root + 1, call.count));
  } else if (call.kind == "allgather") {
    Values all(all_count);
    comm.allgather(static_cast<const void*>(data.data()), bytes, static_cast<void*>(all.data()), call.options);
    Values expected;
    for (int rank = 0; rank < world; ++rank) {
      const Values part = pattern(call, rank + 1, call.count);
      expected.insert(expected.end(), part.begin(), part.end());
    }
    check(call, all, expected);
  } else if (call.kind == "reduce_scatter") {
    const Values input = pattern(call, my_factor, all_count);
    comm.reduce_scatter(input.data(), data.data(), call.count, call.type, call.op, call.options);
    check(call, data, pattern(call, all_factors, call.count, call.count * static_cast<std::size_t>(comm.rank())));
  } else if (call.kind == "barrier") {
    comm.barrier(call.options);
  } else {
    throw std::logic_error("no such command: " + call.kind);
  }
}

Call varied_call(std::uint32_t number, int world_size) {
  constexpr std::array kinds{"allreduce", "broadcast", "allgather", "reduce_scatter", "barrier"};
  constexpr std::array<std::size_t, 4> counts{1, 0, 1000, 70'001};
  return {.kind = kinds.at(number % kinds.size()),
          .count = counts.at(number % counts.size()),
          .root = static_cast<int>(number / kinds.size()) % world_size,
          .salt = number};
}

void Training::step(rallypoint::Communicator& comm, bool vote_to_stop) {
  std::vector<float> sum;
  sum.reserve(weights.size() + 1);
  for (const float weight : weights) {
    const std::uint64_t noise = (steps * 31 + sum.size() * 7) % 101;
    sum.push_back((weight + static_cast<float>(noise)) / static_cast<float>(comm.rank() + 3));
  }
  sum.push_back(vote_to_stop ? 1.0F : 0.0F);
  comm.allreduce(sum, rallypoint::Op::sum);

  for (std::size_t i = 0; i < weights.size(); ++i) {
    weights[i] = sum[i] / static_cast<float>(comm.world_size());
    digest = (digest ^ std::bit_cast<std::uint32_t>(sum[i])) * 0x100000001b3U;
  }
  done = sum.back() > 0;
  ++steps;
}

void Training::save(rallypoint::Bytes& bytes) const {
  const Progress progress{steps, digest, done ? 1U : 0U};
  const std::size_t weight_bytes = weights.size() * sizeof(float);
  bytes.resize(std::max(bytes.size(), sizeof progress + weight_bytes));
  std::memcpy(bytes.data(), &progress, sizeof progress);
  std::memcpy(&bytes.at(sizeof progress), weights.data(), weight_bytes);
}

void Training::load(const rallypoint::Bytes& bytes) {
  Progress progress{};
  const std::size_t weight_bytes = weights.size() * sizeof(float);
  if (bytes.size() < sizeof progress + weight_bytes) throw std::logic_error("the checkpoint came back short");
  std::memcpy(&progress, bytes.data(), sizeof progress);
  std::memcpy(weights.data(), &bytes.at(sizeof progress), weight_bytes);
  steps = progress.steps;
  digest = progress.digest;
  done = progress.done != 0;
}

}  // namespace puppet
