#pragma once

#include <vector>

#include "common/topology/team_shape.hpp"

/// The algorithms, as pure functions that say who sends what to whom. They use only the links of `TeamShape`.
///
/// A member *hears* another when a chain of messages leads from that one to it. Every message carries its sender's
/// call and the claims that it has heard, so a member that has heard all others knows that they agree. Empty messages
/// exist only for that.
namespace rallypoint::detail {

inline constexpr int nobody = -1;

/// A run of the parts that a buffer is cut into.
struct Parts {
  int begin = 0;
  int end = 0;

  bool operator==(const Parts&) const = default;
};

/// One message out and one in, at the same time. Either may be missing.
struct Step {
  enum class Arrival { replace, reduce };

  int to = nobody;
  Parts sent{};
  int from = nobody;
  Parts received{};
  Arrival arrival = Arrival::replace;
  /// What it reduces then holds every member's term.
  bool completes = false;
};

/// What one member does, in order.
struct Schedule {
  int parts = 1;
  std::vector<Step> steps{};
};

/// Only broadcasts look at `root`.
struct ScheduleInput {
  TeamShape team{};
  int self = 0;
  int root = 0;
};

using Algorithm = Schedule (*)(const ScheduleInput&);

// In these, everyone hears everyone. In an allgather or a reduce-scatter, part i is member i's.
Schedule tree_allreduce(const ScheduleInput& input);
Schedule doubling_allreduce(const ScheduleInput& input);
Schedule halving_doubling_allreduce(const ScheduleInput& input);
Schedule ring_allreduce(const ScheduleInput& input);

Schedule tree_broadcast(const ScheduleInput& input);
Schedule doubling_broadcast(const ScheduleInput& input);

Schedule tree_allgather(const ScheduleInput& input);
/// For a power of two.
Schedule doubling_allgather(const ScheduleInput& input);
Schedule ring_allgather(const ScheduleInput& input);

/// For a power of two.
Schedule halving_reduce_scatter(const ScheduleInput& input);
Schedule ring_reduce_scatter(const ScheduleInput& input);

/// Member 0 gets the result, and hears everyone.
Schedule tree_reduce(const ScheduleInput& input);

// In an unchecked broadcast, members hear only the root.
Schedule unchecked_tree_broadcast(const ScheduleInput& input);
Schedule unchecked_chain_broadcast(const ScheduleInput& input);

}  // namespace rallypoint::detail
