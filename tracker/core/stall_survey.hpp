#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "common/protocol/wait_graph.hpp"
#include "tracker/core/probes.hpp"

namespace rallypoint::detail {

/// While ranks stall in subgroups or messages, asks those involved about it, round after round. Heartbeats alone cannot
/// tell, since a rank mentions only what it waits for. It finds mismatches that no link shows, and cycles.
class StallSurvey {
 public:
  /// `group` is in rank order. Both must last.
  StallSurvey(std::span<Member* const> group, action::Outbox& out) : group_(group), out_(out) {}

  /// Some member's stalls are others now, or it is leaving.
  void note_change() { has_changed_ = true; }
  /// Gives a `mismatch`, if it has found one.
  std::optional<Failure> on_tick(Instant now);
  /// Fills in who waits for whom.
  void add_waits_to(JobStatus& status, Instant now) const;

 private:
  struct Round {
    std::uint64_t probe = 0;
    Instant start{};
    std::vector<const Member*> asked{};
    /// The subgroups' calls that were stalled when it began, by group and number.
    std::set<std::pair<GroupId, std::uint64_t>> calls{};
  };
  struct Cycle {
    WaitChain steps{};
    /// When each step's wait began, which tells it from an equal one.
    std::vector<Instant> starts{};
  };

  [[nodiscard]] const Member& at(int rank) const { return *group_[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] int size() const { return static_cast<int>(group_.size()); }
  [[nodiscard]] bool is_round_due(Instant now) const;
  void start_round(Instant now);
  std::optional<Failure> end_round(Instant now);
  [[nodiscard]] std::optional<Failure> find_mismatch_in_answers(Instant now);
  void look_for_cycle();
  [[nodiscard]] bool still_stands(const Cycle& cycle) const;

  std::span<Member* const> group_;
  action::Outbox& out_;

  std::optional<Round> round_;
  /// The newest that has ended.
  Round last_round_;
  std::uint64_t turns_ = 0;
  bool has_changed_ = false;
  /// In a row, that began with no change since the one before.
  int quiet_rounds_ = 0;
  /// Since when two ranks have differed with no third to say which is the odd one.
  std::optional<Instant> tie_since_;
  /// One that the last round showed, and whether the round before agreed.
  std::optional<Cycle> cycle_;
  bool is_cycle_confirmed_ = false;
};

}  // namespace rallypoint::detail
