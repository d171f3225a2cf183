#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "common/base/failure.hpp"
#include "common/base/time.hpp"

namespace rallypoint::detail {

/// Counts the generations in a row that a link has ended. That costs no restart, so it needs a limit of its own.
class LinkFailures {
 public:
  /// A generation that lasts longer than `time_to_progress` may have got somewhere.
  explicit LinkFailures(Duration time_to_progress) : time_to_progress_(time_to_progress) {}

  void note_start(Instant now) { start_ = now; }
  /// `call` is the number of the call in which the generation has ended, or another measure of how far it had come.
  void note_end(const Failure& cause, std::uint64_t call, Instant now) {
    const std::uint64_t previous = std::exchange(last_call_, call);
    // Age alone proves no progress: a link that drops large packets fails in the same call, however long the way there.
    const bool is_same_call = std::max(call, previous) - std::min(call, previous) <= 1;
    if (now - start_ > time_to_progress_ && !is_same_call) in_a_row_ = 0;
    in_a_row_ = cause.other_rank ? in_a_row_ + 1 : 0;
  }
  [[nodiscard]] bool are_too_many() const { return in_a_row_ > most_in_a_row; }

 private:
  static constexpr int most_in_a_row = 20;

  Duration time_to_progress_;
  Instant start_{};
  std::uint64_t last_call_ = 0;
  int in_a_row_ = 0;
};

}  // namespace rallypoint::detail
