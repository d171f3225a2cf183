#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "common/base/field_list.hpp"
#include "common/protocol/rank_list.hpp"

namespace rallypoint::detail {

/// A subgroup's is a hash of its parent's, its list, its name, and how many equal ones its maker had made before.
using GroupId = std::uint64_t;
inline constexpr GroupId whole_group = 0;
/// Stands in a group's place for the links that carry the messages of all groups.
inline constexpr GroupId mailbox_links = 1;

struct GroupIdentity {
  GroupId id = whole_group;
  std::string name{};
  RankList members{};

  RP_FIELDS(id, name, members)
};

/// `equal_ones_made` belongs to the parent, and counts this one too.
GroupIdentity identify_subgroup(GroupId parent, std::span<const int> members, std::string_view name,
                                std::map<std::uint64_t, std::uint64_t>& equal_ones_made);

/// `group "rows" (ranks 0-3)`, `the group of ranks 4, 2`, or `the whole group`. Long lists are cut short.
std::string describe(const GroupIdentity& group);
/// " of " and the above, or nothing for the whole group.
std::string of_group(const GroupIdentity& group);

}  // namespace rallypoint::detail
