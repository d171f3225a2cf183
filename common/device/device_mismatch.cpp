#include "common/device/device_mismatch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <vector>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

constexpr std::string_view same_device_calls_rule = "every rank must make the same calls in the same order";

std::string shown(const DeviceCallSummary& call) {
  return printable(shortened(call.description, 4 * limits::label_bytes));
}

/// Null unless the rank has reported it.
const DeviceCallSummary* find_device_call(const RankSnapshot& rank, std::uint64_t number) {
  const std::vector<DeviceCallSummary>& calls = rank.activity.device.calls;
  const auto call = std::ranges::find(calls, number, &DeviceCallSummary::number);
  return call == calls.end() ? nullptr : &*call;
}

std::optional<Failure> find_different_device_calls(std::span<const RankSnapshot> ranks) {
  std::map<std::uint64_t, Cohorts> cohorts_by_number;
  for (const RankSnapshot& rank : ranks) {
    for (const DeviceCallSummary& call : rank.activity.device.calls) {
      cohorts_by_number[call.number][call.history].push_back(&rank);
    }
  }
  for (const auto& [number, cohorts] : cohorts_by_number) {
    const std::optional<Dispute> dispute = dispute_among(cohorts);
    if (!dispute) continue;
    const DeviceCallSummary& odd = *find_device_call(dispute->odd, number);
    const DeviceCallSummary& usual = *find_device_call(dispute->usual, number);
    const bool look_alike = odd.description == usual.description;
    return dispute->blame_odd(fmt::format(
        "made device call {} as {}, but {} as {}{}; {}", number, shown(odd), dispute->majority, shown(usual),
        look_alike ? ", with different counts or after different calls" : "", same_device_calls_rule));
  }
  return {};
}

std::uint64_t device_calls_of(const RankSnapshot& rank) { return rank.activity.device.entered; }

/// Leaving comes after every host call.
std::uint64_t host_calls_of(const RankSnapshot& rank) {
  return rank.has_left ? UINT64_MAX : rank.activity.calls_entered();
}

/// `skipper` has come further on the host than `maker`, with fewer device calls.
Failure blame_for_skipped_call(std::span<const RankSnapshot> ranks, const RankSnapshot& skipper,
                               const RankSnapshot& maker) {
  const std::uint64_t number = device_calls_of(skipper) + 1;
  const DeviceCallSummary* call = find_device_call(maker, number);
  const std::string made =
      fmt::format("made device call {}{}", number, call == nullptr ? "" : fmt::format(" as {}", shown(*call)));
  const std::string skipped =
      skipper.has_left ? "left" : fmt::format("went on to {} on the host", describe(skipper.activity.recent.back()));

  const auto makers = std::ranges::count_if(ranks, [&](const RankSnapshot& rank) {
    return device_calls_of(rank) >= number && host_calls_of(rank) < host_calls_of(skipper);
  });
  const auto skippers = std::ranges::count_if(ranks, [&](const RankSnapshot& rank) {
    return device_calls_of(rank) < number && host_calls_of(rank) > host_calls_of(maker);
  });
  const bool maker_is_odd = makers < skippers;
  const WorkerId& other = maker_is_odd ? skipper.who : maker.who;
  return blame(ErrorCode::mismatch, maker_is_odd ? maker.who : skipper.who,
               fmt::format("{}, but {} {} instead; {}", maker_is_odd ? made : skipped, describe(other),
                           maker_is_odd ? skipped : made, same_device_calls_rule),
               other.rank);
}

/// All ranks pass through one sequence of host and device calls, so none is ever ahead in one kind and behind in the
/// other.
std::optional<Failure> find_skipped_device_call(std::span<const RankSnapshot> ranks) {
  std::vector<const RankSnapshot*> in_order;
  for (const RankSnapshot& rank : ranks) in_order.push_back(&rank);
  std::ranges::stable_sort(
      in_order, {}, [](const RankSnapshot* rank) { return std::pair(host_calls_of(*rank), device_calls_of(*rank)); });
  const auto maker = std::ranges::adjacent_find(in_order, [](const RankSnapshot* one, const RankSnapshot* next) {
    return device_calls_of(*one) > device_calls_of(*next);
  });
  if (maker == in_order.end()) return {};
  return blame_for_skipped_call(ranks, **std::next(maker), **maker);
}

}  // namespace

std::optional<Failure> find_device_mismatch(std::span<const RankSnapshot> ranks) {
  if (std::optional<Failure> failure = find_different_device_calls(ranks)) return failure;
  return find_skipped_device_call(ranks);
}

}  // namespace rallypoint::detail
