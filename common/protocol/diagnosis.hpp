#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "common/base/failure.hpp"
#include "common/protocol/messages.hpp"

/// Explains why a call does not complete, from what each rank is doing.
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

/// Two ranks that differ: one of the fewest that are alike, and one of the most.
struct Dispute {
  const RankSnapshot& odd;
  const RankSnapshot& usual;
  /// The usual rank and those that side with it, in words.
  std::string majority;

  [[nodiscard]] Failure blame_odd(std::string_view what) const {
    return blame(ErrorCode::mismatch, odd.who, what, usual.who.rank);
  }
};

/// Ranks, by a hash of what they did.
using Cohorts = std::map<std::uint64_t, std::vector<const RankSnapshot*>>;
/// Nothing if all are alike.
std::optional<Dispute> dispute_among(const Cohorts& cohorts);

/// The subgroups that stalled ranks wait in. The functions below know most once the members have answered these, with
/// `Activity::note_unknown_groups`.
std::vector<Question> questions_for(std::span<const RankSnapshot> ranks);

/// `mismatch` if two members of a group made different calls or claims under one number, blaming the rarer, or if one
/// left the group or the job before a call that another has entered.
std::optional<Failure> find_mismatch(std::span<const RankSnapshot> ranks);

/// Whether a rank that has yet to enter a call could still show which side of a mismatch in it is the odd one.
bool is_worth_waiting_for_more(std::span<const RankSnapshot> ranks);

/// `mismatch` if a receive has stalled, and all who could send to it have left or are leaving.
std::optional<Failure> find_missing_sender(std::span<const RankSnapshot> ranks);

/// The ranks that have not entered the newest call of the whole group.
std::vector<int> find_stragglers(std::span<const RankSnapshot> ranks);

/// `timeout`, for the call or message that rank `waiter` gave up, blaming the rank at the end of the chain of waits.
/// Of the symptom it reads `limit`, `group` and `message`.
Failure explain_timeout(std::span<const RankSnapshot> ranks, int waiter, const wire::Symptom& symptom);

}  // namespace rallypoint::detail
