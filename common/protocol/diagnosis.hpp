#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "common/base/failure.hpp"
#include "common/protocol/group_view.hpp"
#include "common/protocol/messages.hpp"

/// Explains why a call does not complete, from what each rank is doing. diagnosis.cpp compares collectives,
/// diagnosis_messages.cpp looks for messages without a second party, and diagnosis_timeout.cpp follows the waits.
namespace rallypoint::detail {

/// Two members that differ: one of the fewest that are alike, and one of the most.
struct Dispute {
  const GroupView::Seat& odd;
  const GroupView::Seat& usual;
  /// The usual rank and those that side with it, in words.
  std::string majority;

  [[nodiscard]] Failure blame_odd(std::string_view what) const {
    return blame(ErrorCode::mismatch, odd.rank->who, what, usual.rank->who.rank);
  }
};

/// Members, by a hash of what they did.
using Cohorts = std::map<std::uint64_t, std::vector<const GroupView::Seat*>>;
/// Nothing if all are alike.
std::optional<Dispute> dispute_among(const Cohorts& cohorts);

/// The subgroups that stalled ranks wait in. The functions below know most once the members have answered these, with
/// `Activity::note_unknown_groups`.
std::vector<Question> questions_for(std::span<const RankSnapshot> ranks);

/// `mismatch` if two members of a group made different calls or claims under one number, blaming the rarer, or if one
/// left the group or the job before a call that another has entered.
std::optional<Failure> find_mismatch(std::span<const RankSnapshot> ranks);
/// Whether a rank that has yet to enter the call could still show which side of that mismatch is the odd one.
bool is_worth_waiting_for_more(std::span<const RankSnapshot> ranks);
/// The same, where only two have entered, so that the blame would be a guess.
bool awaits_a_third_rank(std::span<const RankSnapshot> ranks);

/// `mismatch` if a receive has stalled, and all who could send to it have left or are leaving.
std::optional<Failure> find_missing_sender(std::span<const RankSnapshot> ranks);
/// `mismatch` if a send has stalled, and its receiver has left.
std::optional<Failure> find_missing_receiver(std::span<const RankSnapshot> ranks);
/// `mismatch`, for a message of `waiter`'s whose other end has left.
Failure blame_for_leaving(const WorkerId& leaver, const WorkerId& waiter, const MessageWait& message);
/// `mismatch` unless as many messages were received as were sent. All ranks must have left, or be in `finish`.
std::optional<Failure> find_unreceived_messages(std::span<const RankSnapshot> ranks);

/// The ranks that have not entered the newest call of the whole group.
std::vector<int> find_stragglers(std::span<const RankSnapshot> ranks);

/// `timeout`, for the call or message that rank `waiter` gave up, blaming the rank at the end of the chain of waits.
/// Of the symptom it reads `limit`, `group` and `message`. A rank that is not current has failed to answer.
Failure explain_timeout(std::span<const RankSnapshot> ranks, int waiter, const wire::Symptom& symptom);
/// If that `timeout` tells its reader to see what a slow rank is doing, says it instead. False for any other.
bool locate_slow_rank(Failure& timeout, std::string_view whereabouts);

}  // namespace rallypoint::detail
