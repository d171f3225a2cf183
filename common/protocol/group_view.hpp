#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/protocol/activity.hpp"

namespace rallypoint::detail {

/// One rank. Lists of them are in rank order.
struct RankSnapshot {
  WorkerId who{};
  Activity activity{};
  /// The job. Its activity is then its last, and should tell of as many of its groups as is cheap.
  bool has_left = false;
  /// The activity is newer than every departure that the list shows. An old one proves only what the rank has done.
  bool is_current = true;
};

/// What the ranks' reports say of one group, the whole group or a subgroup alike. It points into the snapshots.
struct GroupView {
  /// One member's part.
  struct Seat {
    const RankSnapshot* rank = nullptr;
    /// Null if its report does not tell of the group.
    const DeviceProgress* device = nullptr;
    /// The newest that it has entered; null for none.
    const Call* call = nullptr;
    bool is_linking = false;
    /// The group or the job.
    bool has_left = false;
    /// It was asked about the group, and does not know it.
    bool denies_group = false;

    [[nodiscard]] int world_rank() const { return *rank->who.rank; }
    [[nodiscard]] bool is_reported() const { return device != nullptr; }
    [[nodiscard]] std::uint64_t calls_entered() const { return call == nullptr ? 0 : call->number; }
  };

  GroupIdentity group{};
  /// In the order of their world ranks.
  std::vector<Seat> seats{};

  [[nodiscard]] const Seat& furthest() const;
};

/// The members of `group` must be ranks of the list.
GroupView view_of(std::span<const RankSnapshot> ranks, const GroupIdentity& group);
/// The whole group, then each subgroup that some rank tells of.
std::vector<GroupView> views_of(std::span<const RankSnapshot> ranks);
/// Their world ranks, in ascending order.
std::vector<int> members_of(const GroupIdentity& group, int world_size);

}  // namespace rallypoint::detail
