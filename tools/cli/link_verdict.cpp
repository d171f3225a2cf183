#include "link_verdict.hpp"

#include <algorithm>
#include <iterator>

namespace rallypoint::cli {
namespace {

/// A link's round trip, or its bandwidth in one direction.
struct Reading {
  double value = 0;
  std::size_t from = 0;
  std::size_t to = 0;
  std::size_t link = 0;
  /// By a slow host at one of its ends.
  bool is_explained = false;
};

enum class Quantity { bandwidth, round_trip };

/// Compares all readings of one quantity with each other.
class Comparison {
 public:
  Comparison(Quantity quantity, std::size_t host_count, std::span<const MeasuredLink> links)
      : is_latency_(quantity == Quantity::round_trip), places_by_host_(host_count) {
    for (std::size_t link = 0; link < links.size(); ++link) {
      const auto [first, second] = links[link].hosts;
      const LinkFigures& figures = links[link].figures;
      readings_.push_back({is_latency_ ? figures.round_trip : figures.bandwidth[0], first, second, link});
      if (!is_latency_) readings_.push_back({figures.bandwidth[1], second, first, link});
    }
    std::ranges::stable_sort(readings_, {}, [&](const Reading& one) { return is_latency_ ? one.value : -one.value; });
    for (std::size_t place = 0; place < readings_.size(); ++place) {
      places_by_host_[readings_[place].from].push_back(place);
      places_by_host_[readings_[place].to].push_back(place);
    }
  }

  void find_slow(std::vector<Finding>& findings) {
    const std::vector ways =
        is_latency_ ? std::vector{Slowness::latency} : std::vector{Slowness::sending, Slowness::receiving};
    std::vector<Case> cases;
    for (std::size_t host = 0; host < places_by_host_.size(); ++host) {
      for (const Slowness way : ways) cases.push_back(case_against(host, way));
    }
    // The clearest first, so that a host is not blamed for its links to slow ones.
    std::ranges::stable_sort(cases, std::greater{}, &Case::slow_share);
    for (const Case& at_first : cases) {
      if (at_first.slow_share <= 0.5) break;
      Case remaining = case_against(at_first.finding.hosts.front(), at_first.finding.slowness);
      if (remaining.slow_share <= 0.5) continue;
      for (const std::size_t place : remaining.places) readings_[place].is_explained = true;
      findings.push_back(std::move(remaining.finding));
    }
    judge_unexplained(findings);
  }

 private:
  /// What speaks for one host being slow in one way, among its readings that no other host explains.
  struct Case {
    Finding finding;
    std::vector<std::size_t> places{};
    double slow_share = 0;
  };

  [[nodiscard]] bool is_slow(double value, double typical) const {
    if (is_latency_) return value > typical * slow_factor && value > typical + least_slow_delay;
    return value * slow_factor < typical;
  }

  /// Among three or four hosts, a slow one has half of all links or more, so its own must not count. Of two in the
  /// middle this takes the better, lest a second slow host hide the first.
  [[nodiscard]] double typical_without(const std::vector<std::size_t>& ascending_places) const {
    std::size_t middle = (readings_.size() - ascending_places.size() - 1) / 2;
    for (const std::size_t place : ascending_places) {
      if (place <= middle) ++middle;
    }
    return readings_[middle].value;
  }

  [[nodiscard]] Case case_against(std::size_t host, Slowness way) const {
    Case result{
        {.slowness = way, .hosts = {host}, .typical = typical_without(places_by_host_[host]), .slow_links = {}}};
    std::vector<double> slow_values;
    for (const std::size_t place : places_by_host_[host]) {
      const Reading& reading = readings_[place];
      const bool is_this_way = is_latency_ || host == (way == Slowness::sending ? reading.from : reading.to);
      if (reading.is_explained || !is_this_way) continue;
      result.places.push_back(place);
      if (!is_slow(reading.value, result.finding.typical)) continue;
      slow_values.push_back(reading.value);
      result.finding.slow_links.push_back(reading.link);
    }
    if (slow_values.empty()) return result;
    result.slow_share = static_cast<double>(slow_values.size()) / static_cast<double>(result.places.size());
    result.finding.figure = median_of(slow_values);
    return result;
  }

  void judge_unexplained(std::vector<Finding>& findings) const {
    std::vector<Reading> rest;
    std::ranges::remove_copy_if(readings_, std::back_inserter(rest), &Reading::is_explained);
    if (rest.empty()) return;
    const double typical = rest[(rest.size() - 1) / 2].value;
    for (const Reading& reading : rest) {
      if (!is_slow(reading.value, typical)) continue;
      findings.push_back({.slowness = is_latency_ ? Slowness::latency : Slowness::sending,
                          .hosts = {reading.from, reading.to},
                          .figure = reading.value,
                          .typical = typical,
                          .slow_links = {reading.link}});
    }
  }

  bool is_latency_;
  /// The best first.
  std::vector<Reading> readings_;
  /// Where each host's readings are, in ascending order.
  std::vector<std::vector<std::size_t>> places_by_host_;
};

}  // namespace

LinkVerdict judge_links(std::size_t host_count, std::span<const MeasuredLink> links) {
  std::vector<double> round_trips;
  std::vector<double> bandwidths;
  std::vector<double> flows;
  for (const MeasuredLink& link : links) {
    round_trips.push_back(link.figures.round_trip);
    std::ranges::copy(link.figures.bandwidth, std::back_inserter(bandwidths));
    std::ranges::copy(link.figures.one_flow, std::back_inserter(flows));
  }
  LinkVerdict verdict{.can_compare = host_count > 2,
                      .findings = {},
                      .round_trip = median_of(round_trips),
                      .bandwidth = median_of(bandwidths),
                      .one_flow = median_of(flows),
                      .highest_bandwidth = std::ranges::max(bandwidths)};
  if (!verdict.can_compare) return verdict;
  for (const Quantity quantity : {Quantity::bandwidth, Quantity::round_trip}) {
    Comparison(quantity, host_count, links).find_slow(verdict.findings);
  }
  std::ranges::stable_sort(verdict.findings, {}, [](const Finding& finding) {
    return std::pair(finding.hosts.size(),
                     std::min(finding.figure / finding.typical, finding.typical / finding.figure));
  });
  return verdict;
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace rallypoint::cli
