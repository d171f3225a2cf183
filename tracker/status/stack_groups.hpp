#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tracker/core/job_status.hpp"

/// What the ranks said of where they are, with those that are alike put together.
namespace rallypoint::detail {

struct StackGroup {
  /// The first rank's. It points into the status.
  const Stack* stack = nullptr;
  std::vector<int> ranks{};
  /// Over all these ranks.
  std::int64_t threads = 0;
  /// It is the stack of the thread that does these ranks' work.
  bool is_main = false;
};

/// `ranks 0-3, thread "MainThread"`.
std::string describe(const StackGroup& group);

/// Main threads first, and among those the awaited ranks', and then the rarest.
std::vector<StackGroup> group_stacks(const JobStatus& status);

/// `; rank 2 is at a.py:3 in f; ranks 0-1 are at a.py:5 in g`, for the first few places. `ranks` are in ascending
/// order. A single one is called "it" if it `is_named` just before. Empty if nothing is known.
std::string locate_ranks(const JobStatus& status, std::span<const int> ranks, bool is_named = false);

}  // namespace rallypoint::detail
