#include "tracker/status/stack_groups.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "common/base/text.hpp"

namespace rallypoint::detail {

std::string describe(const StackGroup& group) {
  const std::string threads =
      group.threads == std::ssize(group.ranks) ? "thread" : fmt::format("{} threads such as", group.threads);
  return fmt::format("rank{} {}, {} {}", group.ranks.size() == 1 ? "" : "s", describe_numbers(group.ranks), threads,
                     in_quotes(group.stack->thread));
}

std::vector<StackGroup> group_stacks(const JobStatus& status) {
  std::vector<StackGroup> groups;
  const auto by_frames = [](const StackGroup& one, const StackGroup& other) {
    return std::tie(one.is_main, one.stack->frames) < std::tie(other.is_main, other.stack->frames);
  };
  std::map<StackGroup, std::size_t, decltype(by_frames)> places;
  for (const WorkerStatus& worker : status.workers) {
    if (!worker.whereabouts || !worker.who.rank) continue;
    for (const Stack& stack : worker.whereabouts->stacks) {
      const StackGroup empty{.stack = &stack, .is_main = &stack == worker.whereabouts->stacks.data()};
      const auto [place, is_new] = places.try_emplace(empty, groups.size());
      if (is_new) groups.push_back(empty);
      groups[place->second].ranks.push_back(*worker.who.rank);
      groups[place->second].threads += stack.threads;
    }
  }
  std::ranges::stable_sort(groups, {}, [&](const StackGroup& group) {
    return std::tuple(!group.is_main, !std::ranges::binary_search(status.awaited, group.ranks.front()),
                      group.ranks.size());
  });
  return groups;
}

std::string locate_ranks(const JobStatus& status, std::span<const int> ranks, bool is_named) {
  constexpr std::size_t most_places = 4;
  std::vector<std::pair<std::string, std::vector<int>>> places;
  for (const WorkerStatus& worker : status.workers) {
    if (!worker.whereabouts || !std::ranges::binary_search(ranks, worker.who.rank.value_or(-1))) continue;
    const std::string text = describe(*worker.whereabouts);
    if (text.empty()) continue;
    const auto known = std::ranges::find(places, text, [](const auto& place) { return place.first; });
    if (known != places.end()) {
      known->second.push_back(*worker.who.rank);
    } else if (places.size() < most_places) {
      places.push_back({text, {*worker.who.rank}});
    }
  }
  std::string text;
  for (const auto& [place, there] : places) {
    if (is_named && ranks.size() == 1) return "; it is " + place;
    const bool is_one = there.size() == 1;
    text +=
        fmt::format("; {} {} {} {}", is_one ? "rank" : "ranks", describe_numbers(there), is_one ? "is" : "are", place);
  }
  return text;
}

}  // namespace rallypoint::detail
