#include "common/topology/team_shape.hpp"

#include <algorithm>

namespace rallypoint::detail {
namespace {

// Members that take turns on a CPU gain more from fewer turns than from sharing out the work.
int tree_radix(const TeamShape& shape) {
  if (!shape.oversubscribed()) return 2;
  return shape.size / 2 <= shape.cpus ? 4 : 8;
}

/// The place value of the lowest digit of `member` that is not zero.
int lowest_place(const TeamShape& shape, int member) {
  const int radix = tree_radix(shape);
  int place = 1;
  while (place < shape.size && member % (place * radix) == 0) place *= radix;
  return place;
}

}  // namespace

int TeamShape::parent(int member) const { return member - member % (lowest_place(*this, member) * tree_radix(*this)); }

int TeamShape::subtree_end(int member) const { return std::min(size, member + lowest_place(*this, member)); }

std::vector<int> TeamShape::children(int member) const {
  std::vector<int> found;
  const int end = subtree_end(member);
  for (int child = member + 1; child < end; child = subtree_end(child)) found.push_back(child);
  return found;
}

std::vector<int> TeamShape::neighbours(int member) const {
  std::vector<int> found = children(member);
  if (member != 0) found.push_back(parent(member));
  if (size > 1 && !tree_only()) {
    found.push_back(around_ring(member, +1));
    found.push_back(around_ring(member, -1));
    for (int bit = 1; bit < size; bit *= 2) {
      if ((member ^ bit) < size) found.push_back(member ^ bit);
    }
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

}  // namespace rallypoint::detail
