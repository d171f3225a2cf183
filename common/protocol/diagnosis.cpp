#include "common/protocol/diagnosis.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "common/base/text.hpp"

namespace rallypoint {
namespace {

std::uint64_t calls_entered(const Witness& rank) { return rank.activity.calls_entered(); }

const Witness& furthest(std::span<const Witness> ranks) { return *std::ranges::max_element(ranks, {}, calls_entered); }

/// What `describe` cannot show of two calls that differ.
std::string_view hidden_difference(const Call& one, const Call& other) {
  if (one.device_history != other.device_history) return ", after different device calls";
  return one.shape != other.shape && describe(one) == describe(other) ? ", with different counts or shapes" : "";
}

std::optional<Failure> find_different_calls(std::span<const Witness> ranks, std::uint64_t number) {
  std::map<std::uint64_t, std::vector<const Witness*>> by_signature;
  for (const Witness& rank : ranks) {
    if (calls_entered(rank) == number) by_signature[signature(rank.activity.recent.back())].push_back(&rank);
  }
  if (by_signature.size() < 2) return {};

  // Among camps of one size, the one with the lowest rank counts as right.
  const auto weight = [](const auto& camp) { return std::pair(camp.second.size(), -*camp.second.front()->who.rank); };
  const auto [rare, common] = std::ranges::minmax_element(by_signature, {}, weight);
  const Witness& odd = *rare->second.front();
  const Witness& usual = *common->second.front();
  const Call& odd_call = odd.activity.recent.back();
  const Call& usual_call = usual.activity.recent.back();
  const std::size_t others = common->second.size() - 1;
  return blame(
      ErrorCode::mismatch, odd.who,
      fmt::format("made call {} as {}, but {}{} as {}{}; every rank must make the same calls in the same order", number,
                  describe(odd_call), describe(usual.who), others == 0 ? "" : fmt::format(" and {} more", others),
                  describe(usual_call), hidden_difference(odd_call, usual_call)),
      usual.who.rank);
}

}  // namespace

std::optional<Failure> find_mismatch(std::span<const Witness> ranks) {
  const Witness& leader = furthest(ranks);
  const std::uint64_t number = calls_entered(leader);
  if (number == 0) return {};
  // No call completes before all ranks agree on it, so only the newest can differ.
  if (auto failure = find_different_calls(ranks, number)) return failure;
  for (const Witness& rank : ranks) {
    if (!rank.has_left || calls_entered(rank) == number) continue;
    return Failure{ErrorCode::mismatch,
                   fmt::format("rank {} left after call {}, while {} went on to call {}, {}; every rank must make "
                               "the same calls before it leaves: look at {}",
                               *rank.who.rank, calls_entered(rank), describe(leader.who), number,
                               describe(leader.activity.recent.back()), describe(rank.who)),
                   rank.who.rank,
                   rank.who.task_id,
                   rank.who.host,
                   leader.who.rank};
  }
  return {};
}

std::vector<int> find_stragglers(std::span<const Witness> ranks) {
  const std::uint64_t newest = calls_entered(furthest(ranks));
  std::vector<int> stragglers;
  for (const Witness& rank : ranks) {
    if (calls_entered(rank) < newest) stragglers.push_back(*rank.who.rank);
  }
  return stragglers;
}

Failure explain_timeout(std::span<const Witness> ranks, int waiter, Duration limit) {
  const Witness& waiting = ranks[static_cast<std::size_t>(waiter)];
  const std::uint64_t number = calls_entered(waiting);
  const std::string call =
      number == 0 ? "its first call" : fmt::format("call {}, {},", number, describe(waiting.activity.recent.back()));
  std::vector<int> absent;
  for (const Witness& rank : ranks) {
    if (calls_entered(rank) < number) absent.push_back(*rank.who.rank);
  }
  if (absent.empty()) {
    return blame(ErrorCode::timeout, waiting.who,
                 fmt::format("did not complete {} within {}, although every rank had entered it; raise timeout, or "
                             "look for a slow link or host",
                             call, describe(limit)));
  }
  const Witness& late = ranks[static_cast<std::size_t>(absent.front())];
  return blame(ErrorCode::timeout, late.who,
               fmt::format("has not entered {} in which rank {} waited {}; its last was call {}{}; see what it is "
                           "doing, and if it is only slow, raise timeout",
                           call, waiter, describe(limit), calls_entered(late),
                           absent.size() == 1 ? "" : fmt::format(" (absent: ranks {})", describe_numbers(absent))),
               waiter);
}

}  // namespace rallypoint
