#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "common/base/field_list.hpp"
#include "common/topology/team_shape.hpp"

namespace rallypoint::detail {

/// As many as share one exchange in memory.
inline constexpr int most_rails = 16;

/// Where one rank runs.
struct RankLocation {
  /// Equal for ranks on one kernel and in one network namespace.
  std::string_view host_id{};
  /// How many CPUs it may use.
  int cpus = 1;
  bool allows_shared_memory = true;
  /// The lowest of those CPUs. It tells ranks pinned to a core each from ranks confined to one core together.
  int first_cpu = 0;
};

/// One rank's place in a team.
struct TeamSlot {
  TeamShape shape{};
  int member = 0;
  /// The ranks of `shape.neighbours(member)`, in that order.
  std::vector<int> neighbour_ranks{};

  RP_FIELDS(shape, member, neighbour_ranks)
};

/// All that one rank needs to know of the group's layout. Its size is O(log N).
struct Placement {
  int rank = 0;
  int world_size = 1;
  /// Ranks on this host.
  int local_world_size = 1;
  /// Positions number the ranks host by host.
  int position = 0;
  /// Whether every rank's position is its rank.
  bool in_rank_order = true;
  /// Whether all ranks of this host are willing to share memory.
  bool shared_memory = false;
  /// Among the ranks of this host. Member 0 is the host's leader.
  TeamSlot local{};
  /// This host's slot among the hosts. The neighbours there are on this rank's rail, if it has one.
  TeamSlot hosts{};
  /// Rail i is the team of every host's member i. There are as many as the smallest host has ranks, up to `most_rails`.
  int rails = 1;

  RP_FIELDS(rank, world_size, local_world_size, position, in_rank_order, shared_memory, local, hosts, rails)

  [[nodiscard]] bool is_on_a_rail() const { return hosts.shape.size > 1 && local.member < rails; }
};

/// Lays a group out by host, and says who links to whom.
class Topology {
 public:
  /// `locations` is in rank order.
  explicit Topology(std::span<const RankLocation> locations);

  [[nodiscard]] Placement placement(int rank) const;
  /// The ranks that `rank` has TCP links to. The relation is symmetric.
  [[nodiscard]] std::vector<int> peers(int rank) const;

 private:
  struct Host {
    std::vector<int> ranks{};
    int first_position = 0;
    int cpus = 0;
    bool shared_memory = true;
  };
  struct HostIndex {
    int host = 0;
    int member = 0;
  };

  /// In the order of their lowest ranks.
  std::vector<Host> hosts_;
  /// By rank.
  std::vector<HostIndex> host_indices_;
  bool in_rank_order_ = true;
  int rails_ = most_rails;
};

}  // namespace rallypoint::detail
