#pragma once

#include <functional>
#include <vector>

#include "link_figures.hpp"
#include "link_verdict.hpp"

namespace rallypoint::cli {

/// No host is measured against more. That is every pair of up to 16 hosts.
constexpr std::size_t most_partners = 15;
/// A link is called slow only if the best of so many measurements is.
constexpr int measurements_of_a_suspect = 3;

/// Pairs that are measured at the same time. No host is in two of them.
struct LinkRound {
  std::vector<HostPair> pairs;
  /// From 1, among the `count` that are planned so far.
  std::size_t number = 0;
  std::size_t count = 0;
  /// Whether they are measured again because they looked slow.
  bool is_of_suspects = false;
};

/// Gives the figures of each pair, in their order.
using MeasureRound = std::function<std::vector<LinkFigures>(const LinkRound&)>;

struct LinkSurvey {
  /// In the order of their hosts.
  std::vector<MeasuredLink> links;
  LinkVerdict verdict;
};

/// Decides which pairs of two or more hosts to measure when, and judges them.
LinkSurvey survey_links(std::size_t host_count, const MeasureRound& measure);

}  // namespace rallypoint::cli
