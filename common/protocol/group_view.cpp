#include "common/protocol/group_view.hpp"

#include <algorithm>
#include <set>

namespace rallypoint::detail {
namespace {

GroupView::Seat seat_of(const RankSnapshot& rank, GroupId group) {
  const Activity& activity = rank.activity;
  GroupView::Seat seat{.rank = &rank, .has_left = rank.has_left};
  if (group == whole_group) {
    seat.device = &activity.device;
    if (!activity.recent.empty()) seat.call = &activity.recent.back();
  } else if (const GroupActivity* part = activity.part_in(group)) {
    seat.device = &part->device;
    if (part->call) seat.call = &*part->call;
    seat.is_linking = part->in_call && part->is_linking;
    seat.has_left = rank.has_left || part->has_left;
  } else {
    seat.denies_group = std::ranges::count(activity.unknown_groups, group) > 0;
  }
  return seat;
}

}  // namespace

const GroupView::Seat& GroupView::furthest() const {
  return *std::ranges::max_element(seats, {}, &Seat::calls_entered);
}

std::vector<int> members_of(const GroupIdentity& group, int world_size) {
  std::vector<int> members = (group.id == whole_group ? RankList::up_to(world_size) : group.members).expanded();
  std::ranges::sort(members);
  return members;
}

GroupView view_of(std::span<const RankSnapshot> ranks, const GroupIdentity& group) {
  GroupView view{group};
  for (const int member : members_of(group, static_cast<int>(ranks.size()))) {
    view.seats.push_back(seat_of(ranks[static_cast<std::size_t>(member)], group.id));
  }
  return view;
}

std::vector<GroupView> views_of(std::span<const RankSnapshot> ranks) {
  std::vector<GroupView> views{view_of(ranks, {})};
  std::set<GroupId> seen;
  for (const RankSnapshot& rank : ranks) {
    for (const GroupActivity& part : rank.activity.groups) {
      if (seen.insert(part.group.id).second) views.push_back(view_of(ranks, part.group));
    }
  }
  return views;
}

}  // namespace rallypoint::detail
