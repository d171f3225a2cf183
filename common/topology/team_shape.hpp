#pragma once

#include <vector>

#include "common/base/field_list.hpp"

namespace rallypoint::detail {

/// A team is the ranks of one host, or a rail: one rank of each host. Its members are numbered from 0, and its shape
/// alone decides which of them are linked: always a tree, and unless it is `tree_only`, a ring and a hypercube too.
struct TeamShape {
  int size = 1;
  /// How many members can run at once.
  int cpus = 1;
  bool spans_hosts = false;

  RP_FIELDS(size, cpus, spans_hosts)

  [[nodiscard]] bool oversubscribed() const { return size > cpus; }
  /// Links cost start-up time, and buy only parallelism, which a team far larger than its CPUs cannot use.
  [[nodiscard]] bool tree_only() const { return size > 16 && size / 4 > cpus; }

  // The tree is k-nomial with member 0 on top, so a subtree is a run of consecutive members.
  [[nodiscard]] int parent(int member) const;
  /// In ascending order.
  [[nodiscard]] std::vector<int> children(int member) const;
  /// One past the last member of the subtree under `member`.
  [[nodiscard]] int subtree_end(int member) const;

  [[nodiscard]] int around_ring(int member, int offset) const { return (member + offset % size + size) % size; }

  /// The members that `member` is linked to, in ascending order.
  [[nodiscard]] std::vector<int> neighbours(int member) const;
};

}  // namespace rallypoint::detail
