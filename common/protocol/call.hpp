#pragma once

#include <rallypoint/types.hpp>

#include <cstdint>
#include <string>

#include "common/base/field_list.hpp"
#include "common/protocol/claims.hpp"

namespace rallypoint::detail {

/// The numbers travel between processes, and are fixed.
enum class CallKind {
  barrier = 0,
  allreduce = 1,
  broadcast = 2,
  allgather = 3,
  allgatherv = 4,
  reduce_scatter = 5,
  allreducev = 6,
  synchronize = 7,
  device_setup = 8,
  finish = 9,
};

/// Everything about a collective that all ranks must agree on. What a kind does not use keeps its default.
struct Call {
  /// From 1 in each generation.
  std::uint64_t number = 0;
  CallKind kind = CallKind::barrier;
  /// Elements of `type`: of one rank's part in an allgather, and of the whole input in a reduce_scatter.
  std::uint64_t count = 0;
  DataType type = DataType::uint8;
  Op op = Op::sum;
  int root = 0;
  std::string label{};
  /// A hash of the per-rank counts, or of the counts and types of a list of buffers.
  std::uint64_t shape = 0;
  /// A hash of the device calls enqueued so far.
  std::uint64_t device_history = 0;
  /// No part of the signature.
  Claims claims{};
  /// The type and shape behind the claims, shortened, for errors to show. Empty where `type` says it all.
  std::string layout{};

  RP_FIELDS(number, kind, count, type, op, root, label, shape, device_history, claims, layout)
  bool operator==(const Call&) const = default;
};

/// The call in the 64 bits that travel with its payload.
std::uint64_t signature(const Call& call);

/// Whether two ranks that made these may go on together.
inline bool agree(const Call& one, const Call& other) {
  return signature(one) == signature(other) && one.claims.agrees_with(other.claims);
}

/// `allreduce(1024 float32, sum) "gradient"`, without the number.
std::string describe(const Call& call);

}  // namespace rallypoint::detail
