#include "common/protocol/rank_list.hpp"

#include <cstdint>

namespace rallypoint::detail {

RankList RankList::of(std::span<const int> ranks) {
  RankList list;
  for (const int rank : ranks) {
    Run* const run = list.runs.empty() ? nullptr : &list.runs.back();
    if (run != nullptr && run->count == 1) run->step = rank - run->first;
    if (run != nullptr && rank == run->first + run->count * run->step) {
      ++run->count;
    } else {
      list.runs.push_back({.first = rank, .count = 1});
    }
  }
  return list;
}

bool RankList::fits(int world_size) const {
  const auto is_rank = [&](std::int64_t rank) { return rank >= 0 && rank < world_size; };
  std::int64_t total = 0;
  for (const Run& run : runs) {
    if (run.count < 1 || run.step == 0 || !is_rank(run.first)) return false;
    if (!is_rank(run.first + std::int64_t{run.count - 1} * run.step)) return false;
    total += run.count;
  }
  return is_rank(total - 1);
}

int RankList::size() const {
  int total = 0;
  for (const Run& run : runs) total += run.count;
  return total;
}

int RankList::at(int index) const {
  const Run* run = runs.data();
  for (; index >= run->count; ++run) index -= run->count;
  return run->first + index * run->step;
}

std::optional<int> RankList::index_of(int world_rank) const {
  int before = 0;
  for (const Run& run : runs) {
    const int steps = (world_rank - run.first) / run.step;
    if (steps >= 0 && steps < run.count && run.first + steps * run.step == world_rank) return before + steps;
    before += run.count;
  }
  return {};
}

std::vector<int> RankList::expanded() const {
  std::vector<int> ranks;
  for (const Run& run : runs) {
    for (int index = 0; index < run.count; ++index) ranks.push_back(run.first + index * run.step);
  }
  return ranks;
}

}  // namespace rallypoint::detail
