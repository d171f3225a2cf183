#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "worker/algorithms/team.hpp"

namespace rallypoint::detail {

/// Which of the runs that begin at `starts` holds `position`.
inline int run_with(std::span<const int> starts, int position) {
  return static_cast<int>(std::ranges::upper_bound(starts, position) - starts.begin()) - 1;
}

/// A team that this rank belongs to. Each member speaks for a run of positions: its own, or a whole team's below.
struct Level {
  std::shared_ptr<Team> team{};
  /// Where each member's run starts, and where the last ends. Left empty for the team of hosts: a rank is not told.
  std::vector<int> starts{};
  /// Whether the runs cover the whole group.
  bool is_top = false;

  [[nodiscard]] int size() const { return static_cast<int>(starts.size()) - 1; }
  [[nodiscard]] bool covers(int position) const { return starts.front() <= position && position < starts.back(); }
  [[nodiscard]] int member_for(int position) const { return run_with(starts, position); }
};

}  // namespace rallypoint::detail
