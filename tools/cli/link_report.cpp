#include "link_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "console.hpp"
#include "job_json.hpp"

namespace rallypoint::cli {
namespace {

using Hosts = std::span<const MeasuringHost>;

constexpr std::size_t most_host_rows = 16;
constexpr std::size_t most_direction_rows = 12;
constexpr std::size_t most_finding_lines = 10;

/// In bits, as networks are sold.
std::string describe_rate(double bytes_per_second) {
  double amount = bytes_per_second * 8 / 1e3;
  for (const char* unit : {"kbit/s", "Mbit/s"}) {
    if (amount < 999.5) return fmt::format("{:.3g} {}", amount, unit);
    amount /= 1e3;
  }
  return fmt::format("{:.3g} Gbit/s", amount);
}

std::string describe_delay(double seconds) {
  return seconds < 999.5e-6 ? fmt::format("{:.0f} us", seconds * 1e6) : fmt::format("{:.2f} ms", seconds * 1e3);
}

std::string describe_host(const MeasuringHost& host) {
  return fmt::format("{} (rank {})", printable(host.name), host.rank);
}

/// What one host sends to another.
struct Direction {
  std::size_t from = 0;
  std::size_t to = 0;
  double round_trip = 0;
  double bandwidth = 0;
  double one_flow = 0;
  int times_measured = 0;
};

std::vector<Direction> directions_of(const LinkSurvey& survey) {
  std::vector<Direction> directions;
  for (const auto& [hosts, figures, times_measured] : survey.links) {
    for (const std::size_t sender : {0, 1}) {
      directions.push_back({hosts[sender], hosts[1 - sender], figures.round_trip, figures.bandwidth[sender],
                            figures.one_flow[sender], times_measured});
    }
  }
  return directions;
}

/// Of two in the middle it takes the better, so that one slow partner of two does not make a host look slow.
template <typename IsBetter = std::greater<>>
double better_median(std::vector<double> values, IsBetter is_better = {}) {
  std::ranges::sort(values, is_better);
  return values[(values.size() - 1) / 2];
}

std::string host_table(Hosts hosts, const std::vector<Direction>& directions) {
  struct Figures {
    std::vector<double> round_trips;
    std::vector<double> sent;
    std::vector<double> received;
  };
  std::vector<Figures> by_host(hosts.size());
  for (const Direction& direction : directions) {
    by_host[direction.from].round_trips.push_back(direction.round_trip);
    by_host[direction.from].sent.push_back(direction.bandwidth);
    by_host[direction.to].received.push_back(direction.bandwidth);
  }
  std::vector<std::pair<double, std::size_t>> shown;
  shown.reserve(hosts.size());
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    shown.emplace_back(std::min(better_median(by_host[host].sent), better_median(by_host[host].received)), host);
  }
  std::string title = "Each host, by the median of its links:\n";
  if (shown.size() > most_host_rows) {
    std::ranges::sort(shown);
    shown.resize(most_host_rows);
    title = fmt::format("The {} slowest hosts, by the median of their links:\n", most_host_rows);
  }
  std::vector<Row> rows{{"HOST", "ROUND TRIP", "SENDS", "RECEIVES"}};
  for (const auto& [slower_way, host] : shown) {
    const Figures& own = by_host[host];
    rows.push_back({describe_host(hosts[host]), describe_delay(better_median(own.round_trips, std::less{})),
                    describe_rate(better_median(own.sent)), describe_rate(better_median(own.received))});
  }
  return title + as_table(rows);
}

std::string direction_table(Hosts hosts, std::vector<Direction> directions) {
  std::string title = "Each link, in both directions:\n";
  if (directions.size() > most_direction_rows) {
    title = fmt::format("The {} slowest of {} directions:\n", most_direction_rows, directions.size());
    std::ranges::stable_sort(directions, {}, &Direction::bandwidth);
    directions.resize(most_direction_rows);
  }
  std::vector<Row> rows{{"FROM", "TO", "ROUND TRIP", "BANDWIDTH", "ONE FLOW"}};
  for (const Direction& one : directions) {
    rows.push_back({describe_host(hosts[one.from]), describe_host(hosts[one.to]), describe_delay(one.round_trip),
                    describe_rate(one.bandwidth), describe_rate(one.one_flow)});
  }
  return title + as_table(rows);
}

std::string describe_finding(Hosts hosts, const Finding& finding) {
  const bool is_latency = finding.slowness == Slowness::latency;
  const auto amount = is_latency ? describe_delay : describe_rate;
  const std::string first = describe_host(hosts[finding.hosts.front()]);
  const std::string last = describe_host(hosts[finding.hosts.back()]);
  const std::string figures = fmt::format("{}, against {}", amount(finding.figure), amount(finding.typical));
  if (finding.is_of_host()) {
    const char* const verb = finding.slowness == Slowness::sending ? "sends" : "receives";
    return fmt::format("Slow host: {} {} {} between the other hosts.\n", first,
                       is_latency ? "has a round-trip latency of" : verb, figures);
  }
  if (is_latency) {
    return fmt::format("Slow link: {} and {} have a round-trip latency of {} on a typical link.\n", first, last,
                       figures);
  }
  return fmt::format("Slow link: {} to {} carries {} on a typical link.\n", first, last, figures);
}

/// What the figures of single directions show, without any other link to compare with.
std::string describe_oddities(Hosts hosts, const std::vector<Direction>& directions) {
  std::string text;
  const auto name = [&](const Direction& one) {
    return fmt::format("{} to {}", describe_host(hosts[one.from]), describe_host(hosts[one.to]));
  };
  const auto [slowest, fastest] = std::ranges::minmax(directions, {}, &Direction::bandwidth);
  if (hosts.size() == 2 && fastest.bandwidth > slow_factor * slowest.bandwidth) {
    text += fmt::format("{} carries {}, against {} the other way.\n", name(slowest), describe_rate(slowest.bandwidth),
                        describe_rate(fastest.bandwidth));
  }
  if (slowest.one_flow > slow_factor * slowest.bandwidth) {
    text += fmt::format(
        "From {}, collectives get less than one flow. If `host` lists several interfaces, a later one is slow.\n",
        name(slowest));
  }
  return text;
}

std::string describe_verdict(Hosts hosts, const LinkVerdict& verdict) {
  std::string text;
  if (verdict.is_flow_capped()) {
    text += fmt::format("One flow gets only {} of the {} that collectives get; send and recv use one flow.\n",
                        describe_rate(verdict.one_flow), describe_rate(verdict.bandwidth));
  }
  if (!verdict.can_compare) return text + "Two hosts have only one link, so there is nothing to compare it with.\n";
  const std::vector<Finding>& findings = verdict.findings;
  if (verdict.is_uneven() && std::ranges::none_of(findings, &Finding::is_of_host)) {
    text += fmt::format("The links are uneven: the fastest carries {}, and a typical one {}.\n",
                        describe_rate(verdict.highest_bandwidth), describe_rate(verdict.bandwidth));
  }
  if (findings.empty()) {
    return text + fmt::format("No host or link stands out as more than {} times as slow as the others.\n", slow_factor);
  }
  const std::size_t shown = std::min(findings.size(), most_finding_lines);
  for (std::size_t i = 0; i < shown; ++i) text += describe_finding(hosts, findings[i]);
  if (shown < findings.size()) text += fmt::format("And {} more, which --json lists.\n", findings.size() - shown);
  return text;
}

std::string finding_as_json(Hosts hosts, const Finding& finding) {
  const bool is_latency = finding.slowness == Slowness::latency;
  const int first = hosts[finding.hosts.front()].rank;
  const char* const way = finding.slowness == Slowness::sending ? "sending" : "receiving";
  const std::string subject =
      finding.is_of_host()
          ? fmt::format(R"("kind":"host","rank":{},"name":{},"in":"{}")", first,
                        as_json_string(hosts[finding.hosts.front()].name), is_latency ? "latency" : way)
          : fmt::format(R"("kind":"link","from":{},"to":{},"in":"{}")", first, hosts[finding.hosts.back()].rank,
                        is_latency ? "latency" : "bandwidth");
  return fmt::format(R"({{{0},"{1}":{2:.6g},"typical_{1}":{3:.6g}}})", subject,
                     is_latency ? "round_trip_seconds" : "bytes_per_second", finding.figure, finding.typical);
}

template <typename Items, typename Write>
std::string json_list(const Items& items, const Write& write) {
  std::string list;
  for (const auto& item : items) list += (list.empty() ? "" : ",") + write(item);
  return "[" + list + "]";
}

}  // namespace

std::string links_as_text(Hosts hosts, const LinkSurvey& survey) {
  const LinkVerdict& verdict = survey.verdict;
  const std::vector<Direction> directions = directions_of(survey);
  std::string text = fmt::format(
      "{} hosts, {} of {} pairs measured. Medians: round trip {}, bandwidth {}, one flow {}.\n\n", hosts.size(),
      survey.links.size(), hosts.size() * (hosts.size() - 1) / 2, describe_delay(verdict.round_trip),
      describe_rate(verdict.bandwidth), describe_rate(verdict.one_flow));
  if (verdict.can_compare) text += host_table(hosts, directions) + "\n";
  return text + direction_table(hosts, directions) + "\n" + describe_oddities(hosts, directions) +
         describe_verdict(hosts, verdict);
}

std::string links_as_json(Hosts hosts, const LinkSurvey& survey) {
  const auto host = [](const MeasuringHost& one) {
    return fmt::format(R"({{"rank":{},"name":{}}})", one.rank, as_json_string(one.name));
  };
  const auto direction = [&](const Direction& one) {
    return fmt::format(R"({{"from":{},"to":{},"round_trip_seconds":{:.6g},"bytes_per_second":{:.6g},)"
                       R"("one_flow_bytes_per_second":{:.6g},"times_measured":{}}})",
                       hosts[one.from].rank, hosts[one.to].rank, one.round_trip, one.bandwidth, one.one_flow,
                       one.times_measured);
  };
  const auto finding = [&](const Finding& one) { return finding_as_json(hosts, one); };
  const LinkVerdict& verdict = survey.verdict;
  const char* const outcome = verdict.findings.empty() ? "none_stands_out" : "slow";
  return fmt::format(R"({{"verdict":"{}","slow":{},"hosts":{},"links":{}}})"
                     "\n",
                     verdict.can_compare ? outcome : "nothing_to_compare", json_list(verdict.findings, finding),
                     json_list(hosts, host), json_list(directions_of(survey), direction));
}

}  // namespace rallypoint::cli
