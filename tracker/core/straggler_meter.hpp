#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "tracker/core/actions.hpp"
#include "tracker/core/member.hpp"

namespace rallypoint::detail {

/// Finds the rank that keeps coming last to the whole group's calls. All ranks leave a call together, so that is the
/// one which spends least time in them. The heartbeats tell that, and no call needs a timestamp or a common clock.
class StragglerMeter {
 public:
  /// `group` is in rank order. Both must last.
  StragglerMeter(std::span<Member* const> group, action::Outbox& out) : group_(group), out_(out) {}

  void on_tick(Instant now);
  [[nodiscard]] std::optional<Straggler> straggler(Instant now) const;

 private:
  /// A member's totals when the round began.
  struct Mark {
    Instant time{};
    std::uint64_t calls = 0;
    Duration in_calls{};
  };

  [[nodiscard]] bool is_round_complete() const;
  /// Nothing unless one rank stands out.
  [[nodiscard]] std::optional<Straggler> last_of_round() const;

  std::span<Member* const> group_;
  action::Outbox& out_;

  std::vector<Mark> marks_;
  Instant round_start_{};
  Duration last_round_length_{};
  /// The newest rounds, as far back as they agree on the rank.
  std::deque<Straggler> streak_;
  Mark streak_start_;
  std::set<int> logged_;
};

}  // namespace rallypoint::detail
