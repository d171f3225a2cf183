#pragma once

#include <array>
#include <cstddef>

namespace rallypoint::cli {

/// Two hosts, each by its place in the list of hosts.
using HostPair = std::array<std::size_t, 2>;

/// What was measured between two hosts. In the bandwidths, element i is what host i of the pair sends, in bytes a
/// second.
struct LinkFigures {
  /// In seconds.
  double round_trip = 0;
  /// Of a collective, which may use several connections.
  std::array<double, 2> bandwidth{};
  /// Of `send` and `recv`, which use one.
  std::array<double, 2> one_flow{};
};

struct MeasuredLink {
  HostPair hosts{};
  LinkFigures figures{};
  int times_measured = 1;
};

}  // namespace rallypoint::cli
