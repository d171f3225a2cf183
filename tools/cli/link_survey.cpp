#include "link_survey.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace rallypoint::cli {
namespace {

using PairsByRound = std::vector<std::vector<HostPair>>;

/// A round-robin tournament. An odd number of hosts sit in a circle, and in round r those meet whose numbers add up to
/// r. The one that would meet itself rests, or meets the host that did not fit into the circle.
PairsByRound tournament(std::size_t host_count) {
  const std::size_t circle = host_count % 2 == 1 ? host_count : host_count - 1;
  PairsByRound plan(std::min(circle, most_partners));
  for (std::size_t i = 0; i < plan.size(); ++i) {
    // Neighbours in rank often share a rack, so a host's partners are spread over all ranks.
    const std::size_t sum = i * circle / plan.size();
    for (std::size_t host = 0; host < circle; ++host) {
      const std::size_t partner = (sum + circle - host) % circle;
      if (host < partner) plan[i].push_back({host, partner});
      if (host == partner && circle < host_count) plan[i].push_back({host, circle});
    }
  }
  return plan;
}

PairsByRound in_disjoint_rounds(std::set<HostPair> pairs) {
  PairsByRound plan;
  while (!pairs.empty()) {
    std::set<std::size_t> busy;
    plan.emplace_back();
    for (const HostPair& pair : pairs) {
      if (busy.contains(pair[0]) || busy.contains(pair[1])) continue;
      busy.insert(pair.begin(), pair.end());
      plan.back().push_back(pair);
    }
    for (const HostPair& pair : plan.back()) pairs.erase(pair);
  }
  return plan;
}

std::set<HostPair> unconfirmed_suspects(const LinkSurvey& survey) {
  std::set<HostPair> suspects;
  for (const Finding& finding : survey.verdict.findings) {
    for (const std::size_t place : finding.slow_links) {
      const MeasuredLink& link = survey.links[place];
      if (link.times_measured < measurements_of_a_suspect) suspects.insert(link.hosts);
    }
  }
  return suspects;
}

/// Other traffic and busy CPUs can only make a link look slower than it is.
void keep_best(MeasuredLink& link, const LinkFigures& again) {
  LinkFigures& best = link.figures;
  best.round_trip = std::min(best.round_trip, again.round_trip);
  for (const std::size_t sender : {0, 1}) {
    best.bandwidth[sender] = std::max(best.bandwidth[sender], again.bandwidth[sender]);
    best.one_flow[sender] = std::max(best.one_flow[sender], again.one_flow[sender]);
  }
  ++link.times_measured;
}

}  // namespace

LinkSurvey survey_links(std::size_t host_count, const MeasureRound& measure) {
  std::map<HostPair, MeasuredLink> measured;
  LinkSurvey survey;
  LinkRound round;
  for (PairsByRound plan = tournament(host_count); !plan.empty();
       plan = in_disjoint_rounds(unconfirmed_suspects(survey))) {
    round.count += plan.size();
    for (const std::vector<HostPair>& pairs : plan) {
      round.pairs = pairs;
      ++round.number;
      const std::vector<LinkFigures> figures = measure(round);
      for (std::size_t i = 0; i < pairs.size(); ++i) {
        const auto [entry, is_new] = measured.try_emplace(pairs[i], MeasuredLink{pairs[i], figures[i]});
        if (!is_new) keep_best(entry->second, figures[i]);
      }
    }
    survey.links.clear();
    for (const auto& [hosts, link] : measured) survey.links.push_back(link);
    survey.verdict = judge_links(host_count, survey.links);
    round.is_of_suspects = true;
  }
  return survey;
}

}  // namespace rallypoint::cli
