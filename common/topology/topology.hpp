#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "common/base/fields.hpp"

namespace rallypoint {

/// Where one rank runs.
struct Site {
  /// Equal for ranks on one kernel and in one network namespace.
  std::string_view host_id{};
  /// How many CPUs it may use.
  int cpus = 1;
  bool allows_shared_memory = true;
};

/// All that one rank needs to know of the group's layout. Its size is O(log N).
struct Placement {
  int rank = 0;
  int world_size = 1;
  /// Ranks on this host.
  int local_world_size = 1;

  RP_FIELDS(rank, world_size, local_world_size)
};

/// Lays a group out by host, and says who links to whom.
class Topology {
 public:
  /// `sites` is in rank order.
  explicit Topology(std::span<const Site> sites);

  [[nodiscard]] Placement placement(int rank) const;
  /// The ranks that `rank` has TCP links to. The relation is symmetric.
  [[nodiscard]] std::vector<int> peers(int rank) const;
};

}  // namespace rallypoint
