#include "worker/algorithms/schedule.hpp"

#include <algorithm>
#include <bit>

namespace rallypoint::detail {
namespace {

using enum Step::Arrival;

constexpr Parts whole{0, 1};
constexpr Parts whole_if(bool wanted) { return wanted ? whole : Parts{}; }

Step send_to(int member, Parts parts) { return {.to = member, .sent = parts}; }

Step receive_from(int member, Parts parts, Step::Arrival arrival = replace) {
  return {.from = member, .received = parts, .arrival = arrival};
}

Schedule followed_by(Schedule first, const Schedule& second) {
  first.steps.insert(first.steps.end(), second.steps.begin(), second.steps.end());
  return first;
}

/// For a schedule whose last step, if it has any, adds the last term.
Schedule completing(Schedule schedule) {
  if (!schedule.steps.empty()) schedule.steps.back().completes = true;
  return schedule;
}

bool is_under(const TeamShape& team, int top, int member) { return top <= member && member < team.subtree_end(top); }

// In a pass over the tree, `carried(member)` is what travels between `member` and its parent.

Schedule up_the_tree(const ScheduleInput& input, int parts, Step::Arrival arrival, const auto& carried) {
  Schedule schedule{.parts = parts};
  for (const int child : input.team.children(input.self)) {
    schedule.steps.push_back(receive_from(child, carried(child), arrival));
  }
  if (input.self != 0) schedule.steps.push_back(send_to(input.team.parent(input.self), carried(input.self)));
  return schedule;
}

Schedule down_the_tree(const ScheduleInput& input, const auto& carried) {
  Schedule schedule;
  if (input.self != 0) schedule.steps.push_back(receive_from(input.team.parent(input.self), carried(input.self)));
  std::vector<int> children = input.team.children(input.self);
  std::ranges::reverse(children);  // The deepest subtrees need the head start.
  for (const int child : children) schedule.steps.push_back(send_to(child, carried(child)));
  return schedule;
}

/// The largest power of two that the team can fill.
int cube_size(const ScheduleInput& input) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(input.team.size)));
}

/// The `width` consecutive parts, aligned to that power of two, that hold `part`.
Parts aligned_run(int part, int width) { return {part - part % width, part - part % width + width}; }

/// Runs `in_cube` in a team of any size. Each member beyond the cube has a stand-in inside it: before, it hands over
/// `handed(member)`, and afterwards it gets `returned(member)`.
Schedule fold_into_cube(const ScheduleInput& input, Schedule in_cube, Step::Arrival arrival, const auto& handed,
                        const auto& returned) {
  const int cube = cube_size(input);
  const int twin = input.self ^ cube;
  if (input.self >= cube) {
    in_cube.steps = {send_to(twin, handed(input.self)), receive_from(twin, returned(input.self))};
  } else if (twin < input.team.size) {
    in_cube.steps.insert(in_cube.steps.begin(), receive_from(twin, handed(twin), arrival));
    in_cube.steps.push_back(send_to(twin, returned(twin)));
  }
  return in_cube;
}

Schedule fold_allreduce(const ScheduleInput& input, const Schedule& in_cube) {
  const auto everything = [&](int /*member*/) { return Parts{0, in_cube.parts}; };
  return fold_into_cube(input, in_cube, reduce, everything, everything);
}

/// In each step a member passes on the part that it has just received, starting with the one at `first_offset`.
Schedule around_the_ring(const ScheduleInput& input, int first_offset, Step::Arrival arrival) {
  const auto ring = [&](int offset) { return input.team.around_ring(input.self, offset); };
  const auto part = [&](int offset) { return Parts{ring(offset), ring(offset) + 1}; };
  Schedule schedule{.parts = input.team.size};
  for (int i = 0; i < input.team.size - 1; ++i) {
    schedule.steps.push_back({ring(+1), part(first_offset - i), ring(-1), part(first_offset - i - 1), arrival});
  }
  return schedule;
}

}  // namespace

Schedule tree_reduce(const ScheduleInput& input) {
  const Schedule schedule = up_the_tree(input, 1, reduce, [](int /*member*/) { return whole; });
  return input.self == 0 ? completing(schedule) : schedule;
}

Schedule tree_allreduce(const ScheduleInput& input) {
  return followed_by(tree_reduce(input), down_the_tree(input, [](int /*member*/) { return whole; }));
}

Schedule tree_broadcast(const ScheduleInput& input) {
  const auto holds_root = [&](int member) { return is_under(input.team, member, input.root); };
  return followed_by(up_the_tree(input, 1, replace, [&](int member) { return whole_if(holds_root(member)); }),
                     down_the_tree(input, [&](int member) { return whole_if(!holds_root(member)); }));
}

Schedule tree_allgather(const ScheduleInput& input) {
  const auto subtree = [&](int member) { return Parts{member, input.team.subtree_end(member)}; };
  return followed_by(up_the_tree(input, input.team.size, replace, subtree),
                     down_the_tree(input, [&](int /*member*/) { return Parts{0, input.team.size}; }));
}

Schedule unchecked_tree_broadcast(const ScheduleInput& input) {
  std::vector<int> adjacent = input.team.children(input.self);
  const auto holder =
      std::ranges::find_if(adjacent, [&](int child) { return is_under(input.team, child, input.root); });
  int source = nobody;
  if (input.self != input.root) source = holder != adjacent.end() ? *holder : input.team.parent(input.self);
  if (input.self != 0) adjacent.push_back(input.team.parent(input.self));
  std::ranges::reverse(adjacent);

  Schedule schedule;
  if (source != nobody) schedule.steps.push_back(receive_from(source, whole));
  for (const int member : adjacent) {
    if (member != source) schedule.steps.push_back(send_to(member, whole));
  }
  return schedule;
}

Schedule doubling_allreduce(const ScheduleInput& input) {
  Schedule schedule;
  for (int bit = 1; bit < cube_size(input); bit *= 2) {
    schedule.steps.push_back({input.self ^ bit, whole, input.self ^ bit, whole, reduce});
  }
  return fold_allreduce(input, completing(schedule));
}

// The messages of `doubling_allreduce`, each empty unless its sender has the data.
Schedule doubling_broadcast(const ScheduleInput& input) {
  const int source = input.root % cube_size(input);
  Schedule schedule;
  for (int bit = 1; bit < cube_size(input); bit *= 2) {
    const int partner = input.self ^ bit;
    const auto held_by = [&](int member) { return whole_if((member ^ source) < bit); };
    schedule.steps.push_back({partner, held_by(input.self), partner, held_by(partner), replace});
  }
  return fold_into_cube(
      input, schedule, replace, [&](int member) { return whole_if(member == input.root); },
      [&](int member) { return whole_if(member != input.root); });
}

Schedule halving_reduce_scatter(const ScheduleInput& input) {
  Schedule schedule{.parts = cube_size(input)};
  for (int bit = schedule.parts / 2; bit > 0; bit /= 2) {
    const int partner = input.self ^ bit;
    schedule.steps.push_back({partner, aligned_run(partner, bit), partner, aligned_run(input.self, bit), reduce});
  }
  return completing(schedule);
}

Schedule doubling_allgather(const ScheduleInput& input) {
  Schedule schedule{.parts = cube_size(input)};
  for (int bit = 1; bit < schedule.parts; bit *= 2) {
    const int partner = input.self ^ bit;
    schedule.steps.push_back({partner, aligned_run(input.self, bit), partner, aligned_run(partner, bit), replace});
  }
  return schedule;
}

Schedule halving_doubling_allreduce(const ScheduleInput& input) {
  return fold_allreduce(input, followed_by(halving_reduce_scatter(input), doubling_allgather(input)));
}

Schedule ring_reduce_scatter(const ScheduleInput& input) { return completing(around_the_ring(input, -1, reduce)); }

Schedule ring_allgather(const ScheduleInput& input) { return around_the_ring(input, 0, replace); }

Schedule ring_allreduce(const ScheduleInput& input) {
  return followed_by(ring_reduce_scatter(input), ring_allgather(input));
}

Schedule unchecked_chain_broadcast(const ScheduleInput& input) {
  const int next = input.team.around_ring(input.self, +1);
  Schedule schedule;
  if (input.self != input.root) schedule.steps.push_back(receive_from(input.team.around_ring(input.self, -1), whole));
  if (next != input.root) schedule.steps.push_back(send_to(next, whole));
  return schedule;
}

}  // namespace rallypoint::detail
