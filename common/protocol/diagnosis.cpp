#include "common/protocol/diagnosis.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

std::uint64_t calls_entered(const RankSnapshot& rank) { return rank.activity.calls_entered(); }

const RankSnapshot& furthest(std::span<const RankSnapshot> ranks) {
  return *std::ranges::max_element(ranks, {}, calls_entered);
}

const Call& newest_call(const RankSnapshot& rank) { return rank.activity.recent.back(); }

std::vector<int> ranks_before_call(std::span<const RankSnapshot> ranks, std::uint64_t number) {
  std::vector<int> behind;
  for (const RankSnapshot& rank : ranks) {
    if (calls_entered(rank) < number) behind.push_back(*rank.who.rank);
  }
  return behind;
}

/// Compares the ranks in call `number` by `view_of(call)`. A rank whose view is 0 takes no side.
std::optional<Dispute> find_dispute(std::span<const RankSnapshot> ranks, std::uint64_t number, const auto& view_of) {
  Cohorts cohorts;
  for (const RankSnapshot& rank : ranks) {
    if (calls_entered(rank) != number) continue;
    if (const std::uint64_t view = view_of(newest_call(rank)); view != 0) cohorts[view].push_back(&rank);
  }
  return dispute_among(cohorts);
}

/// What `describe` cannot show of two calls that differ.
std::string hidden_difference(const Call& one, const Call& other) {
  if (one.device_history != other.device_history) return ", after different device calls";
  std::string text =
      one.shape != other.shape && describe(one) == describe(other) ? ", with different counts or shapes" : "";
  if (one.layout.empty() || other.layout.empty() || one.layout == other.layout) return text;
  return text + fmt::format(", giving {} against {}", printable(one.layout), printable(other.layout));
}

std::optional<Failure> find_different_calls(std::span<const RankSnapshot> ranks, std::uint64_t number) {
  const std::optional<Dispute> dispute = find_dispute(ranks, number, signature);
  if (!dispute) return {};
  const Call& odd = newest_call(dispute->odd);
  const Call& usual = newest_call(dispute->usual);
  return dispute->blame_odd(
      fmt::format("made call {} as {}, but {} as {}{}; every rank must make the same calls in the same order", number,
                  describe(odd), dispute->majority, describe(usual), hidden_difference(odd, usual)));
}

std::optional<Failure> find_different_layouts(std::span<const RankSnapshot> ranks, std::uint64_t number) {
  const auto data_of = [](const Call& call) {
    return call.layout.empty() ? std::string(to_string(call.type)) : printable(call.layout);
  };
  for (const auto& [claim, name] : {std::pair(&Claims::type, "element type"), std::pair(&Claims::shape, "shape")}) {
    const auto dispute = find_dispute(ranks, number, [claim](const Call& call) { return call.claims.*claim; });
    if (!dispute) continue;
    const Call& odd = newest_call(dispute->odd);
    const bool by_rows = odd.kind == CallKind::allgatherv && claim == &Claims::shape;
    return dispute->blame_odd(fmt::format("gave {} to call {}, {}, but {} gave {}; every rank must give the same {}{}",
                                          data_of(odd), number, describe(odd), dispute->majority,
                                          data_of(newest_call(dispute->usual)), name,
                                          by_rows ? " after the first axis" : ""));
  }
  return {};
}

std::optional<Failure> find_different_checkpoints(std::span<const RankSnapshot> ranks, std::uint64_t number) {
  std::set<std::uint64_t, std::greater<>> versions;
  for (const RankSnapshot& rank : ranks) {
    if (calls_entered(rank) == number) versions.insert(newest_call(rank).claims.checkpoint_version);
  }
  for (const std::uint64_t version : versions) {
    const auto dispute = find_dispute(ranks, number, [version](const Call& call) {
      return call.claims.checkpoint_version == version ? call.claims.checkpoint_digest : 0;
    });
    if (!dispute) continue;
    return dispute->blame_odd(fmt::format(
        "holds other bytes as checkpoint {} than {}, so a replacement would get the wrong state; every rank must "
        "checkpoint the same bytes: look for state that belongs to one rank, such as a partial sum or its rank, and "
        "for bytes that differ although the values do not, such as a struct's padding or a pickle that holds addresses",
        version, dispute->majority));
  }
  return {};
}

}  // namespace

std::optional<Dispute> dispute_among(const Cohorts& cohorts) {
  if (cohorts.size() < 2) return {};

  // Among cohorts of one size, the one with the lowest rank counts as right.
  const auto weight = [](const auto& cohort) {
    return std::pair(cohort.second.size(), -*cohort.second.front()->who.rank);
  };
  const auto [rare, common] = std::ranges::minmax_element(cohorts, {}, weight);
  const RankSnapshot& usual = *common->second.front();
  const std::size_t others = common->second.size() - 1;
  return Dispute{*rare->second.front(), usual,
                 describe(usual.who) + (others == 0 ? "" : fmt::format(" and {} more", others))};
}

std::optional<Failure> find_mismatch(std::span<const RankSnapshot> ranks) {
  const RankSnapshot& leader = furthest(ranks);
  const std::uint64_t number = calls_entered(leader);
  if (number == 0) return {};
  // No call completes before all ranks agree on it, so only the newest can differ.
  for (const auto find : {find_different_calls, find_different_layouts, find_different_checkpoints}) {
    if (auto failure = find(ranks, number)) return failure;
  }
  for (const RankSnapshot& rank : ranks) {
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

std::vector<Question> questions_for(std::span<const RankSnapshot> ranks) {
  std::set<GroupId> groups;
  for (const RankSnapshot& rank : ranks) {
    for (const GroupActivity& part : rank.activity.groups) {
      if (part.stalled || part.device.is_waiting()) groups.insert(part.group.id);
    }
  }
  std::vector<Question> questions;
  for (const GroupId group : groups) questions.push_back({group});
  return questions;
}

bool is_worth_waiting_for_more(std::span<const RankSnapshot> ranks) {
  const auto is_present = [&](int rank) { return !ranks[static_cast<std::size_t>(rank)].has_left; };
  return std::ranges::any_of(find_stragglers(ranks), is_present);
}

std::optional<Failure> find_missing_sender(std::span<const RankSnapshot> ranks) {
  for (const RankSnapshot& rank : ranks) {
    for (const MessageWait& wait : rank.activity.messages) {
      const int source = wait.call.root;
      if (wait.call.kind != CallKind::recv || source < 0 || source >= std::ssize(ranks)) continue;
      const RankSnapshot& sender = ranks[static_cast<std::size_t>(source)];
      if (&sender == &rank || (!sender.has_left && !sender.activity.is_leaving)) continue;
      return blame(ErrorCode::mismatch, sender.who, "left without sending to " + describe(wait.call), rank.who.rank);
    }
  }
  return {};
}

std::vector<int> find_stragglers(std::span<const RankSnapshot> ranks) {
  return ranks_before_call(ranks, calls_entered(furthest(ranks)));
}

Failure explain_timeout(std::span<const RankSnapshot> ranks, int waiter, const wire::Symptom& symptom) {
  const Duration limit = symptom.limit;
  const RankSnapshot& waiting = ranks[static_cast<std::size_t>(waiter)];
  const std::uint64_t number = calls_entered(waiting);
  const std::string call =
      number == 0 ? "its first call" : fmt::format("call {}, {},", number, describe(waiting.activity.recent.back()));
  const std::vector<int> absent = ranks_before_call(ranks, number);
  if (absent.empty()) {
    return blame(ErrorCode::timeout, waiting.who,
                 fmt::format("did not complete {} within {}, although every rank had entered it; raise timeout, or "
                             "look for a slow link or host",
                             call, describe(limit)));
  }
  const RankSnapshot& late = ranks[static_cast<std::size_t>(absent.front())];
  return blame(ErrorCode::timeout, late.who,
               fmt::format("has not entered {} in which rank {} waited {}; its last was call {}{}; see what it is "
                           "doing, and if it is only slow, raise timeout",
                           call, waiter, describe(limit), calls_entered(late),
                           absent.size() == 1 ? "" : fmt::format(" (absent: ranks {})", describe_numbers(absent))),
               waiter);
}

}  // namespace rallypoint::detail
