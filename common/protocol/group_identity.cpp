#include "common/protocol/group_identity.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/hash.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

std::string describe_members(const RankList& members) {
  constexpr int most_shown = 8;
  std::string text;
  int shown = 0;
  for (const RankList::Run& run : members.runs) {
    const bool is_range = run.step == 1 && run.count > 2;
    for (int index = 0; index < (is_range ? 1 : run.count); ++index) {
      if (shown++ == most_shown) return fmt::format("{}, ..., {} in all", text, members.size());
      text += fmt::format("{}{}", text.empty() ? "" : ", ", run.first + index * run.step);
      if (is_range) text += fmt::format("-{}", run.first + run.count - 1);
    }
  }
  return text;
}

}  // namespace

GroupIdentity identify_subgroup(GroupId parent, std::span<const int> members, std::string_view name,
                                std::map<std::uint64_t, std::uint64_t>& equal_ones_made) {
  std::uint64_t hash = mix(mix(1, parent), name.size());
  for (const char letter : name) hash = mix(hash, static_cast<unsigned char>(letter));
  for (const int member : members) hash = mix(hash, static_cast<std::uint64_t>(member));
  return {std::max(mix(hash, equal_ones_made[hash]++), mailbox_links + 1), std::string(name), RankList::of(members)};
}

std::string describe(const GroupIdentity& group) {
  if (group.id == whole_group) return "the whole group";
  const std::string ranks = (group.members.size() == 1 ? "rank " : "ranks ") + describe_members(group.members);
  return group.name.empty() ? "the group of " + ranks : fmt::format("group {} ({})", in_quotes(group.name), ranks);
}

std::string of_group(const GroupIdentity& group) { return group.id == whole_group ? "" : " of " + describe(group); }

}  // namespace rallypoint::detail
