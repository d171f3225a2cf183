#pragma once

#include <bitset>
#include <cstdint>
#include <string>
#include <vector>

#include "worker/algorithms/schedule.hpp"

namespace rallypoint::detail::testing {

inline constexpr int largest_world = 130;

/// Stands for one part of a buffer.
struct Symbol {
  /// Each contribution has its own weight, so this tells which went in, and how often.
  std::uint64_t sum = 0;
  /// Equal only where the same operands were reduced in the same order, as equal bits need.
  std::uint64_t expression = 0;

  bool operator==(const Symbol&) const = default;
};

Symbol contribution(int member, int part);

struct SimulatedMember {
  Schedule schedule{};
  std::vector<Symbol> parts{};
  std::bitset<largest_world> heard{};
  /// The length of the longest chain of messages that ends here.
  int rounds = 0;
};

/// Every member, ready to run `algorithm` on its own contributions.
std::vector<SimulatedMember> prepare(Algorithm algorithm, const TeamShape& team, int root = 0);

/// Runs the schedules as the executor would, over links that buffer nothing. Returns what went wrong, if anything.
std::string simulate(const TeamShape& team, std::vector<SimulatedMember>& members);

}  // namespace rallypoint::detail::testing
