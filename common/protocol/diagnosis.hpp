#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "common/base/failure.hpp"
#include "common/protocol/activity.hpp"

/// Explains why a collective does not complete, from what each rank is doing.
namespace rallypoint::detail {

/// One rank. Lists of them are in rank order.
struct RankSnapshot {
  WorkerId who{};
  Activity activity{};
  bool has_left = false;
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

/// `mismatch` if two ranks made different calls or claims under one number, blaming the rarer, or if a rank left before
/// a call that another has entered.
std::optional<Failure> find_mismatch(std::span<const RankSnapshot> ranks);

/// The ranks that have not entered the newest call.
std::vector<int> find_stragglers(std::span<const RankSnapshot> ranks);

/// `timeout`, for a call that rank `waiter` gave up after `limit`, blaming a rank that has not entered it.
Failure explain_timeout(std::span<const RankSnapshot> ranks, int waiter, Duration limit);

}  // namespace rallypoint::detail
