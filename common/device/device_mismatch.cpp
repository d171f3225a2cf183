#include "common/device/device_mismatch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <vector>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

using DeviceSeat = GroupView::Seat;

constexpr std::string_view same_device_calls_rule = "every rank must make the same calls in the same order";

std::string shown(const DeviceCallSummary& call) {
  return printable(shortened(call.description, 4 * limits::label_bytes));
}

/// Null unless the rank has reported it.
const DeviceCallSummary* find_device_call(const DeviceSeat& seat, std::uint64_t number) {
  const std::vector<DeviceCallSummary>& calls = seat.device->calls;
  const auto call = std::ranges::find(calls, number, &DeviceCallSummary::number);
  return call == calls.end() ? nullptr : &*call;
}

std::optional<Failure> find_different_device_calls(const GroupView& view) {
  std::map<std::uint64_t, Cohorts> cohorts_by_number;
  for (const DeviceSeat& seat : view.seats) {
    for (const DeviceCallSummary& call : seat.device->calls) {
      cohorts_by_number[call.number][call.history].push_back(&seat);
    }
  }
  for (const auto& [number, cohorts] : cohorts_by_number) {
    const std::optional<Dispute> dispute = dispute_among(cohorts);
    if (!dispute) continue;
    const DeviceCallSummary& odd = *find_device_call(dispute->odd, number);
    const DeviceCallSummary& usual = *find_device_call(dispute->usual, number);
    const bool look_alike = odd.description == usual.description;
    return dispute->blame_odd(fmt::format(
        "made device call {}{} as {}, but {} as {}{}; {}", number, of_group(view.group), shown(odd), dispute->majority,
        shown(usual), look_alike ? ", with different counts or after different calls" : "", same_device_calls_rule));
  }
  return {};
}

std::uint64_t device_calls_of(const DeviceSeat& seat) { return seat.device->entered; }

/// Leaving comes after every host call.
std::uint64_t host_calls_of(const DeviceSeat& seat) { return seat.has_left ? UINT64_MAX : seat.calls_entered(); }

/// `skipper` has come further on the host than `maker`, with fewer device calls.
Failure blame_for_skipped_call(const GroupView& view, const DeviceSeat& skipper, const DeviceSeat& maker) {
  const std::uint64_t number = device_calls_of(skipper) + 1;
  const DeviceCallSummary* call = find_device_call(maker, number);
  const std::string made = fmt::format("made device call {}{}{}", number, of_group(view.group),
                                       call == nullptr ? "" : fmt::format(" as {}", shown(*call)));
  const std::string skipped =
      skipper.has_left ? "left" : fmt::format("went on to {} on the host", describe(*skipper.call));

  const auto makers = std::ranges::count_if(view.seats, [&](const DeviceSeat& seat) {
    return device_calls_of(seat) >= number && host_calls_of(seat) < host_calls_of(skipper);
  });
  const auto skippers = std::ranges::count_if(view.seats, [&](const DeviceSeat& seat) {
    return device_calls_of(seat) < number && host_calls_of(seat) > host_calls_of(maker);
  });
  const bool maker_is_odd = makers < skippers;
  const WorkerId& other = maker_is_odd ? skipper.rank->who : maker.rank->who;
  return blame(ErrorCode::mismatch, maker_is_odd ? maker.rank->who : skipper.rank->who,
               fmt::format("{}, but {} {} instead; {}", maker_is_odd ? made : skipped, describe(other),
                           maker_is_odd ? skipped : made, same_device_calls_rule),
               other.rank);
}

/// All ranks pass through one sequence of host and device calls, so none is ever ahead in one kind and behind in the
/// other.
std::optional<Failure> find_skipped_device_call(const GroupView& view) {
  std::vector<const DeviceSeat*> in_order;
  in_order.reserve(view.seats.size());
  for (const DeviceSeat& seat : view.seats) in_order.push_back(&seat);
  std::ranges::stable_sort(
      in_order, {}, [](const DeviceSeat* seat) { return std::pair(host_calls_of(*seat), device_calls_of(*seat)); });
  const auto maker = std::ranges::adjacent_find(in_order, [](const DeviceSeat* one, const DeviceSeat* next) {
    return device_calls_of(*one) > device_calls_of(*next);
  });
  if (maker == in_order.end()) return {};
  return blame_for_skipped_call(view, **std::next(maker), **maker);
}

}  // namespace

std::optional<Failure> find_device_mismatch(std::span<const RankSnapshot> ranks) {
  for (GroupView& view : views_of(ranks)) {
    std::erase_if(view.seats, [](const DeviceSeat& seat) { return !seat.is_reported(); });
    if (std::optional<Failure> failure = find_different_device_calls(view)) return failure;
    if (std::optional<Failure> failure = find_skipped_device_call(view)) return failure;
  }
  return {};
}

}  // namespace rallypoint::detail
