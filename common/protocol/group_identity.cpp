#include "common/protocol/group_identity.hpp"

#include <fmt/format.h>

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

std::string describe(const GroupIdentity& group) {
  if (group.id == whole_group) return "the whole group";
  const std::string ranks = (group.members.size() == 1 ? "rank " : "ranks ") + describe_members(group.members);
  return group.name.empty() ? "the group of " + ranks : fmt::format("group {} ({})", in_quotes(group.name), ranks);
}

std::string of_group(const GroupIdentity& group) { return group.id == whole_group ? "" : " of " + describe(group); }

}  // namespace rallypoint::detail
