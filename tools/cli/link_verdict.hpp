#pragma once

#include <span>
#include <vector>

#include "link_figures.hpp"

namespace rallypoint::cli {

/// Slow is worse than the typical figure by more than this factor.
constexpr double slow_factor = 2;
/// A slow round trip is also longer by more than this many seconds, since a busy CPU alone can double a short one.
constexpr double least_slow_delay = 100e-6;

enum class Slowness { sending, receiving, latency };

/// A host most of whose links are slow in one way, or a slow link that no such host explains.
struct Finding {
  /// A link's bandwidth is `sending`, from the first of its `hosts` to the second.
  Slowness slowness = Slowness::sending;
  /// One for a host, and two for a link.
  std::vector<std::size_t> hosts;
  /// The median of the slow links, in bytes a second or in seconds.
  double figure = 0;
  /// The median of the links that they were compared with.
  double typical = 0;
  /// Places in the list of links.
  std::vector<std::size_t> slow_links;

  [[nodiscard]] bool is_of_host() const { return hosts.size() == 1; }
};

struct LinkVerdict {
  /// Fewer than three hosts have no other link to compare with.
  bool can_compare = false;
  /// Hosts before links, and the furthest from typical first.
  std::vector<Finding> findings;
  /// Medians over all links.
  double round_trip = 0;
  double bandwidth = 0;
  double one_flow = 0;
  double highest_bandwidth = 0;

  /// Most links are slow beside the fastest, as between racks. Then slow is typical, and they are no findings.
  [[nodiscard]] bool is_uneven() const { return can_compare && highest_bandwidth > slow_factor * bandwidth; }
  [[nodiscard]] bool is_flow_capped() const { return bandwidth > slow_factor * one_flow; }
};

/// The links must be as a survey picks them: among three hosts or more, none is in all of them.
LinkVerdict judge_links(std::size_t host_count, std::span<const MeasuredLink> links);

/// Of an even number of values, the mean of the middle two. There must be a value.
double median_of(std::vector<double> values);

}  // namespace rallypoint::cli
