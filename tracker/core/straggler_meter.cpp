#include "tracker/core/straggler_meter.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace rallypoint::detail {
namespace {

using namespace std::chrono_literals;

// Chance makes some rank the last for a while, and one long pause is no habit.
constexpr Duration shortest_round = 2s;
constexpr std::uint64_t fewest_calls_in_round = 10;
constexpr std::size_t rounds_to_agree = 4;
constexpr double least_share = 0.1;
/// Short calls read no clock, so less than this may be only the ranks' different parts in them.
constexpr Duration least_delay_of_a_call = 1ms;
/// Where the ranks' steps vary as much as they last, chance alone gives a share of about one over the root of the
/// calls.
constexpr double least_multiple_of_chance = 3;
constexpr Duration streak_before_logging = 30s;

}  // namespace

std::string describe(const Straggler& straggler) {
  return fmt::format("{} has lately been last into most calls, which costs {:.0f}% of the job's time",
                     describe(straggler.who), 100 * straggler.share);
}

void StragglerMeter::on_tick(Instant now) {
  if (group_.size() < 2) return;
  if (marks_.empty()) {
    marks_.assign(group_.size(), {now});
    round_start_ = now;
  }
  if (!is_round_complete()) return;

  const std::optional<Straggler> last = last_of_round();
  if (!last || (!streak_.empty() && streak_.back().who.rank != last->who.rank)) streak_.clear();
  if (streak_.empty()) streak_start_ = {round_start_, marks_.front().calls};
  if (last) streak_.push_back(*last);
  if (streak_.size() > rounds_to_agree) streak_.pop_front();
  last_round_length_ = now - std::exchange(round_start_, now);
  std::ranges::transform(group_, marks_.begin(), [](const Member* member) {
    return Mark{member->activity_time, member->activity.calls_entered(), member->activity.time_in_calls};
  });

  const std::optional<Straggler> found = straggler(now);
  if (!found || now - streak_start_.time < streak_before_logging || !logged_.insert(*found->who.rank).second) return;
  out_.log(std::has_single_bit(logged_.size()) ? LogLevel::warning : LogLevel::info, describe(*found));
}

bool StragglerMeter::is_round_complete() const {
  return std::ranges::equal(group_, marks_, [](const Member* member, const Mark& mark) {
    return member->is_present() && member->activity_time - mark.time >= shortest_round &&
           member->activity.calls_entered() >= mark.calls + fewest_calls_in_round;
  });
}

std::optional<Straggler> StragglerMeter::last_of_round() const {
  std::vector<std::pair<double, std::size_t>> shares_in_calls;
  for (std::size_t rank = 0; rank < group_.size(); ++rank) {
    const Member& member = *group_[rank];
    const Seconds in_calls = member.activity.time_in_calls - marks_[rank].in_calls;
    shares_in_calls.emplace_back(std::clamp(in_calls / (member.activity_time - marks_[rank].time), 0.0, 1.0), rank);
  }
  std::ranges::partial_sort(shares_in_calls, shares_in_calls.begin() + 2);
  // The job would gain only until the next rank is the last.
  const double share = shares_in_calls[1].first - shares_in_calls[0].first;
  const Member& last = *group_[shares_in_calls[0].second];
  const Mark& mark = marks_[shares_in_calls[0].second];
  const auto calls = static_cast<double>(last.activity.calls_entered() - mark.calls);
  if (share < least_share || share * (last.activity_time - mark.time) / calls < least_delay_of_a_call) return {};
  return Straggler{last.who(), share};
}

std::optional<Straggler> StragglerMeter::straggler(Instant now) const {
  // The calls have stopped coming.
  if (streak_.size() < rounds_to_agree || now - round_start_ > 3 * last_round_length_) return {};
  Straggler mean{streak_.back().who};
  const double chance = 1 / std::sqrt(static_cast<double>(marks_.front().calls - streak_start_.calls));
  for (const Straggler& round : streak_) {
    if (round.share < least_multiple_of_chance * chance) return {};
    mean.share += round.share / rounds_to_agree;
  }
  return mean;
}

}  // namespace rallypoint::detail
