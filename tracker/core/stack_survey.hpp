#pragma once

#include <cstdint>
#include <optional>

#include "tracker/core/generation.hpp"
#include "tracker/core/roster.hpp"

namespace rallypoint::detail {

/// Asks members where they are: those that a long wait involves, those that a verdict names, and all for a viewer.
/// An answer is quoted only while the wait that it explains lasts.
class StackSurvey {
 public:
  /// Both must last.
  StackSurvey(Roster& roster, action::Outbox& out) : roster_(roster), out_(out) {}

  static void on(Member& member, const wire::Located& answer, Instant now);
  /// `generation` is null while there is none.
  void on_tick(const Generation* generation, Instant now);
  /// Once the status has its workers and its waits.
  static void add_to(JobStatus& status, const Generation& generation, Instant now);

  /// Asks the ranks that the generation's failure names, and is false while they may yet answer.
  bool is_verdict_ready(const Generation& failed, Instant now);
  /// Whatever else happens from then on, that failure came first.
  [[nodiscard]] bool holds_verdict_of(const Generation& generation) const {
    return generation.failure() && held_verdict_;
  }
  [[nodiscard]] Failure verdict_with_lines(const Generation& failed) const;

  // For a viewer, who began to look at `start`.
  void ask_all(Instant start);
  [[nodiscard]] bool have_all_answered(Instant start, Instant now) const;
  void add_all_to(JobStatus& status, Instant start, Instant now) const;

 private:
  /// Does nothing while an answer is due on the same connection, so that questions do not pile up.
  void ask(Member& member, Instant now);

  Roster& roster_;
  action::Outbox& out_;
  std::uint64_t questions_ = 0;
  Instant next_look_{};
  /// Since when the generation's verdict has waited for lines.
  std::optional<Instant> held_verdict_;
};

}  // namespace rallypoint::detail
