#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/base/field_list.hpp"

namespace rallypoint::detail {

/// A group's members by their world ranks, in the group's order. Lists that programs make are evenly spaced, or a few
/// such runs, so this stays small however large the group is.
struct RankList {
  struct Run {
    int first = 0;
    int count = 0;
    int step = 1;

    RP_FIELDS(first, count, step)
    bool operator==(const Run&) const = default;
  };

  std::vector<Run> runs{};

  RP_FIELDS(runs)
  bool operator==(const RankList&) const = default;

  static RankList of(std::span<const int> ranks);
  static RankList up_to(int size) { return {{{.count = size}}}; }

  /// Whether it holds from 1 to `world_size` ranks, all in range. The others assume so.
  [[nodiscard]] bool fits(int world_size) const;
  [[nodiscard]] int size() const;
  [[nodiscard]] int at(int index) const;
  [[nodiscard]] std::optional<int> index_of(int world_rank) const;
  [[nodiscard]] std::vector<int> expanded() const;
};

}  // namespace rallypoint::detail
