#pragma once

#include <rallypoint/worker.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace puppet {

/// One collective. `count` is in 4-byte elements, for each rank.
struct Call {
  std::string kind = "allreduce";
  std::size_t count = 16;
  rallypoint::DataType type = rallypoint::DataType::int32;
  rallypoint::Op op = rallypoint::Op::sum;
  int root = 0;
  rallypoint::CallOptions options{};
  /// Varies the inputs, so that what is left of an earlier call cannot pass for this one's result.
  std::uint32_t salt = 0;
};

/// Makes the call, and throws std::logic_error if it returns a wrong result. Only int32 sums are checked.
void call_and_check(rallypoint::Communicator& comm, const Call& call);

/// The `number`th call of an endless run through every collective and several sizes; the same on all ranks.
Call varied_call(std::uint32_t number, int world_size);

/// A computation whose digest depends on every bit that every step's float sum produced.
struct Training {
  std::uint64_t steps = 0;
  std::uint64_t digest = 0;
  bool done = false;
  std::vector<float> weights = std::vector<float>(256, 1.0F);

  /// If any rank votes to stop, this step is the last on all.
  void step(rallypoint::Communicator& comm, bool vote_to_stop);
  /// Into the front of `bytes`, which grows if it must.
  void save(rallypoint::Bytes& bytes) const;
  void load(const rallypoint::Bytes& bytes);
};

}  // namespace puppet
