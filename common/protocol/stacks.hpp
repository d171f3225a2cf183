#pragma once

#include <string>
#include <vector>

#include "common/base/field_list.hpp"

namespace rallypoint::detail {

struct Frame {
  std::string file{};
  int line = 0;
  std::string function{};
  /// It is the user's code, and no library's.
  bool is_own = false;
  /// How many of its callers are left out before the next frame.
  int omitted = 0;

  RP_SPARSE_FIELDS(file, line, function, is_own, omitted)
  auto operator<=>(const Frame&) const = default;
};

/// Where one thread is, or several that are at the same place.
struct Stack {
  /// The first one's name.
  std::string thread{};
  int threads = 1;
  /// The innermost first.
  std::vector<Frame> frames{};

  RP_SPARSE_FIELDS(thread, threads, frames)
};

/// What a worker says when it is asked where it is.
struct Whereabouts {
  /// The numbers travel between processes, and are fixed.
  enum class Outcome {
    /// It has no way to read its stacks.
    unavailable = 0,
    read = 1,
    /// Reading them has taken longer than `limits::stack_reading_time`.
    blocked = 2,
    /// By the setting `stacks`.
    off = 3,
    /// Only the tracker can say this.
    unanswered = 4,
  };

  Outcome outcome = Outcome::unavailable;
  /// The thread that does the rank's work comes first.
  std::vector<Stack> stacks{};
  int omitted_threads = 0;

  RP_SPARSE_FIELDS(outcome, stacks, omitted_threads)

  /// The first thread's innermost frame of the user's, or else its innermost. Null unless the stacks were read.
  [[nodiscard]] const Frame* place() const;
};

/// Merges equal stacks, folds recursion, and cuts the rest to the limits. Both ends do it.
void make_safe(Whereabouts& whereabouts);

/// `loader.py:88 in next_batch`.
std::string describe(const Frame& frame);
/// What follows "it is": `at loader.py:88 in next_batch`, or that it is stuck in native code. Empty if neither is
/// known.
std::string describe(const Whereabouts& whereabouts);

}  // namespace rallypoint::detail
