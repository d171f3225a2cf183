#include "tracker/core/probes.hpp"

#include <algorithm>
#include <set>

#include "common/base/limits.hpp"

namespace rallypoint::detail {

void choose_questions(std::span<Member* const> group, std::uint64_t turn) {
  const auto at = [&](int rank) -> Member& { return *group[static_cast<std::size_t>(rank)]; };
  for (Member* member : group) member->watch.questions.clear();
  std::set<GroupId> seen;
  for (const Member* member : group) {
    if (!member->is_present() || !member->stalled) continue;
    for (const GroupActivity& part : member->activity.groups) {
      if (!part.is_waiting() || !seen.insert(part.group.id).second) continue;
      for (const int rank : part.group.members.expanded()) at(rank).watch.questions.push_back({part.group.id});
    }
    for (const LinkTraffic& link : member->activity.links) {
      if (!link.awaited || link.group == whole_group) continue;
      at(link.peer).watch.questions.push_back({link.group, member->rank});
    }
  }
  for (Member* member : group) {
    std::vector<Question>& questions = member->watch.questions;
    if (questions.size() <= limits::questions) continue;
    // A link that looks silent must stay in view until its time is up.
    const auto others = std::ranges::stable_partition(questions, [&](const Question& question) {
      const LinkTraffic* link =
          question.peer ? at(*question.peer).activity.link_to(*member->rank, question.group) : nullptr;
      return link != nullptr && member->activity.owes(*question.peer, *link);
    });
    if (!others.empty()) {
      std::ranges::rotate(others,
                          others.begin() + static_cast<std::ptrdiff_t>(turn * limits::questions % others.size()));
    }
    questions.resize(limits::questions);
  }
}

std::vector<RankSnapshot> snapshots_of(std::span<Member* const> group, std::uint64_t probe) {
  std::vector<RankSnapshot> ranks;
  ranks.reserve(group.size());
  for (const Member* member : group) {
    const bool has_left = member->state == WorkerState::left;
    const bool is_current = probe != 0 && (has_left || member->watch.answered_probe >= probe);
    if (member->watch.left_unseen) {
      // It may have made any number of calls since its last report, and certainly sends no more.
      ranks.push_back({member->who(), {.recent = member->activity.recent, .is_leaving = true}, false, false});
    } else {
      ranks.push_back({member->who(), member->activity, has_left, is_current});
    }
  }
  return ranks;
}

bool has_departure_since(std::span<Member* const> group, Instant time) {
  return std::ranges::any_of(group, [time](const Member* member) { return member->watch.departure >= time; });
}

}  // namespace rallypoint::detail
