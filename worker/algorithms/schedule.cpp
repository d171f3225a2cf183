#include "worker/algorithms/schedule.hpp"

#include <algorithm>
#include <bit>

namespace rallypoint {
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

bool is_under(const TeamShape& team, int top, int member) { return top <= member && member < team.subtree_end(top); }

// In a pass over the tree, `carried(member)` is what travels between `member` and its parent.

Schedule up_the_tree(const Role& role, int parts, Step::Arrival arrival, const auto& carried) {
  Schedule schedule{.parts = parts};
  for (const int child : role.team.children(role.self)) {
    schedule.steps.push_back(receive_from(child, carried(child), arrival));
  }
  if (role.self != 0) schedule.steps.push_back(send_to(role.team.parent(role.self), carried(role.self)));
  return schedule;
}

Schedule down_the_tree(const Role& role, const auto& carried) {
  Schedule schedule;
  if (role.self != 0) schedule.steps.push_back(receive_from(role.team.parent(role.self), carried(role.self)));
  std::vector<int> children = role.team.children(role.self);
  std::ranges::reverse(children);  // The deepest subtrees need the head start.
  for (const int child : children) schedule.steps.push_back(send_to(child, carried(child)));
  return schedule;
}

/// The largest power of two that the team can fill.
int cube_size(const Role& role) { return static_cast<int>(std::bit_floor(static_cast<unsigned>(role.team.size))); }

/// The `width` consecutive parts, aligned to that power of two, that hold `part`.
Parts aligned_run(int part, int width) { return {part - part % width, part - part % width + width}; }

/// Runs `in_cube` in a team of any size. Each member beyond the cube has a stand-in inside it: before, it hands over
/// `handed(member)`, and afterwards it gets `returned(member)`.
Schedule fold_into_cube(const Role& role, Schedule in_cube, Step::Arrival arrival, const auto& handed,
                        const auto& returned) {
  const int cube = cube_size(role);
  const int twin = role.self ^ cube;
  if (role.self >= cube) {
    in_cube.steps = {send_to(twin, handed(role.self)), receive_from(twin, returned(role.self))};
  } else if (twin < role.team.size) {
    in_cube.steps.insert(in_cube.steps.begin(), receive_from(twin, handed(twin), arrival));
    in_cube.steps.push_back(send_to(twin, returned(twin)));
  }
  return in_cube;
}

Schedule fold_allreduce(const Role& role, const Schedule& in_cube) {
  const auto everything = [&](int /*member*/) { return Parts{0, in_cube.parts}; };
  return fold_into_cube(role, in_cube, reduce, everything, everything);
}

/// In each step a member passes on the part that it has just received, starting with the one at `first_offset`.
Schedule around_the_ring(const Role& role, int first_offset, Step::Arrival arrival) {
  const auto ring = [&](int offset) { return role.team.around_ring(role.self, offset); };
  const auto part = [&](int offset) { return Parts{ring(offset), ring(offset) + 1}; };
  Schedule schedule{.parts = role.team.size};
  for (int i = 0; i < role.team.size - 1; ++i) {
    schedule.steps.push_back({ring(+1), part(first_offset - i), ring(-1), part(first_offset - i - 1), arrival});
  }
  return schedule;
}

}  // namespace

Schedule tree_reduce(const Role& role) {
  return up_the_tree(role, 1, reduce, [](int /*member*/) { return whole; });
}

Schedule tree_allreduce(const Role& role) {
  return followed_by(tree_reduce(role), down_the_tree(role, [](int /*member*/) { return whole; }));
}

Schedule tree_broadcast(const Role& role) {
  const auto holds_root = [&](int member) { return is_under(role.team, member, role.root); };
  return followed_by(up_the_tree(role, 1, replace, [&](int member) { return whole_if(holds_root(member)); }),
                     down_the_tree(role, [&](int member) { return whole_if(!holds_root(member)); }));
}

Schedule tree_allgather(const Role& role) {
  const auto subtree = [&](int member) { return Parts{member, role.team.subtree_end(member)}; };
  return followed_by(up_the_tree(role, role.team.size, replace, subtree),
                     down_the_tree(role, [&](int /*member*/) { return Parts{0, role.team.size}; }));
}

Schedule tree_spread(const Role& role) {
  std::vector<int> adjacent = role.team.children(role.self);
  const auto holder = std::ranges::find_if(adjacent, [&](int child) { return is_under(role.team, child, role.root); });
  int source = nobody;
  if (role.self != role.root) source = holder != adjacent.end() ? *holder : role.team.parent(role.self);
  if (role.self != 0) adjacent.push_back(role.team.parent(role.self));
  std::ranges::reverse(adjacent);

  Schedule schedule;
  if (source != nobody) schedule.steps.push_back(receive_from(source, whole));
  for (const int member : adjacent) {
    if (member != source) schedule.steps.push_back(send_to(member, whole));
  }
  return schedule;
}

Schedule doubling_allreduce(const Role& role) {
  Schedule schedule;
  for (int bit = 1; bit < cube_size(role); bit *= 2) {
    schedule.steps.push_back({role.self ^ bit, whole, role.self ^ bit, whole, reduce});
  }
  return fold_allreduce(role, schedule);
}

// The messages of `doubling_allreduce`, each empty unless its sender has the data.
Schedule doubling_broadcast(const Role& role) {
  const int source = role.root % cube_size(role);
  Schedule schedule;
  for (int bit = 1; bit < cube_size(role); bit *= 2) {
    const int partner = role.self ^ bit;
    const auto held_by = [&](int member) { return whole_if((member ^ source) < bit); };
    schedule.steps.push_back({partner, held_by(role.self), partner, held_by(partner), replace});
  }
  return fold_into_cube(
      role, schedule, replace, [&](int member) { return whole_if(member == role.root); },
      [&](int member) { return whole_if(member != role.root); });
}

Schedule halving_reduce_scatter(const Role& role) {
  Schedule schedule{.parts = cube_size(role)};
  for (int bit = schedule.parts / 2; bit > 0; bit /= 2) {
    const int partner = role.self ^ bit;
    schedule.steps.push_back({partner, aligned_run(partner, bit), partner, aligned_run(role.self, bit), reduce});
  }
  return schedule;
}

Schedule doubling_allgather(const Role& role) {
  Schedule schedule{.parts = cube_size(role)};
  for (int bit = 1; bit < schedule.parts; bit *= 2) {
    const int partner = role.self ^ bit;
    schedule.steps.push_back({partner, aligned_run(role.self, bit), partner, aligned_run(partner, bit), replace});
  }
  return schedule;
}

Schedule halving_doubling_allreduce(const Role& role) {
  return fold_allreduce(role, followed_by(halving_reduce_scatter(role), doubling_allgather(role)));
}

Schedule ring_reduce_scatter(const Role& role) { return around_the_ring(role, -1, reduce); }

Schedule ring_allgather(const Role& role) { return around_the_ring(role, 0, replace); }

Schedule ring_allreduce(const Role& role) { return followed_by(ring_reduce_scatter(role), ring_allgather(role)); }

Schedule chain_spread(const Role& role) {
  const int next = role.team.around_ring(role.self, +1);
  Schedule schedule;
  if (role.self != role.root) schedule.steps.push_back(receive_from(role.team.around_ring(role.self, -1), whole));
  if (next != role.root) schedule.steps.push_back(send_to(next, whole));
  return schedule;
}

}  // namespace rallypoint
