#include <doctest/doctest.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <set>

#include "tools/cli/link_report.hpp"

namespace rallypoint::cli {
namespace {

constexpr double usual_rate = 1.25e9;
constexpr double usual_delay = 200e-6;

/// A network on paper: 10 Gbit/s and 200 microseconds, wherever a test has not said otherwise.
struct Fabric {
  explicit Fabric(std::size_t count) {
    // Two ranks on each host, so that a host's rank differs from its place.
    for (std::size_t i = 0; i < count; ++i) hosts.push_back({static_cast<int>(2 * i), fmt::format("node{}", i)});
  }

  void slow_sending(std::size_t host, double rate) {
    for (std::size_t other = 0; other < hosts.size(); ++other) rates[{host, other}] = rate;
  }
  void slow_receiving(std::size_t host, double rate) {
    for (std::size_t other = 0; other < hosts.size(); ++other) rates[{other, host}] = rate;
  }
  void delay(std::size_t host, double seconds) {
    for (std::size_t other = 0; other < hosts.size(); ++other) delays[{host, other}] = delays[{other, host}] = seconds;
  }

  [[nodiscard]] LinkFigures figures(const HostPair& pair) const {
    const auto rate = [&](const HostPair& way) { return rates.contains(way) ? rates.at(way) : usual_rate; };
    const std::array bandwidth{rate(pair), rate({pair[1], pair[0]})};
    return {delays.contains(pair) ? delays.at(pair) : round_trip,
            bandwidth,
            {std::min(bandwidth[0], flow_cap), std::min(bandwidth[1], flow_cap)}};
  }

  LinkSurvey survey() {
    rounds.clear();
    return survey_links(hosts.size(), [&](const LinkRound& round) {
      rounds.push_back(round);
      std::vector<LinkFigures> all;
      for (const HostPair& pair : round.pairs) {
        const bool is_disturbed = disturbances[pair]-- > 0;
        all.push_back(is_disturbed ? LinkFigures{1, {1, 1}, {1, 1}} : figures(pair));
      }
      return all;
    });
  }

  /// The lines after the tables.
  std::string verdict() {
    const std::string text = links_as_text(hosts, survey());
    return text.substr(text.rfind("\n\n") + 2);
  }
  nlohmann::json json() { return nlohmann::json::parse(links_as_json(hosts, survey())); }

  std::vector<MeasuringHost> hosts;
  std::map<HostPair, double> rates;
  std::map<HostPair, double> delays;
  /// How many of a pair's next measurements come out far too slow.
  std::map<HostPair, int> disturbances;
  double round_trip = usual_delay;
  double flow_cap = usual_rate;
  std::vector<LinkRound> rounds;
};

const std::string none_stands_out = "No host or link stands out as more than 2 times as slow as the others.\n";

void check_disjoint(const std::vector<LinkRound>& rounds) {
  for (const LinkRound& round : rounds) {
    std::set<std::size_t> busy;
    for (const HostPair& pair : round.pairs) busy.insert(pair.begin(), pair.end());
    CHECK(busy.size() == 2 * round.pairs.size());
  }
}

TEST_CASE("up to 16 hosts all meet once, in the fewest rounds of disjoint pairs") {
  for (std::size_t count = 2; count <= 16; ++count) {
    CAPTURE(count);
    Fabric fabric(count);
    const LinkSurvey survey = fabric.survey();
    CHECK(survey.links.size() == count * (count - 1) / 2);
    for (const MeasuredLink& link : survey.links) CHECK(link.times_measured == 1);
    CHECK(fabric.rounds.size() == (count % 2 == 0 ? count - 1 : count));
    check_disjoint(fabric.rounds);
  }
}

TEST_CASE("more hosts take 15 rounds, in which each meets 14 or 15 others") {
  for (const std::size_t count : {17, 18, 45, 256}) {
    CAPTURE(count);
    Fabric fabric(count);
    std::vector<int> partners(count);
    for (const MeasuredLink& link : fabric.survey().links) {
      for (const std::size_t host : link.hosts) ++partners.at(host);
    }
    CHECK(std::ranges::min(partners) >= 14);
    CHECK(std::ranges::max(partners) == 15);
    CHECK(fabric.rounds.size() == 15);
    check_disjoint(fabric.rounds);
  }
}

TEST_CASE("a slow host is named alone, with the way in which it is slow") {
  for (const std::size_t count : {3, 4, 5, 16, 40}) {
    CAPTURE(count);
    Fabric sending(count);
    sending.slow_sending(1, 1.25e8);
    CHECK(sending.verdict() ==
          "Slow host: node1 (rank 2) sends 1 Gbit/s, against 10 Gbit/s between the other hosts.\n");
    Fabric receiving(count);
    receiving.slow_receiving(0, 1.25e7);
    CHECK(receiving.verdict() ==
          "Slow host: node0 (rank 0) receives 100 Mbit/s, against 10 Gbit/s between the other hosts.\n");
    Fabric distant(count);
    distant.delay(2, 5e-3);
    CHECK(distant.verdict() ==
          "Slow host: node2 (rank 4) has a round-trip latency of 5.00 ms, against 200 us between the other hosts.\n");
  }
}

TEST_CASE("one slow pair is a slow link, and neither of its hosts is blamed") {
  for (const std::size_t count : {3, 4, 16}) {
    CAPTURE(count);
    Fabric one_way(count);
    one_way.rates[{2, 1}] = 1.25e8;
    CHECK(one_way.verdict() ==
          "Slow link: node2 (rank 4) to node1 (rank 2) carries 1 Gbit/s, against 10 Gbit/s on a typical link.\n");
    Fabric distant(count);
    distant.delays[{0, 2}] = 900e-6;
    CHECK(distant.verdict() ==
          "Slow link: node0 (rank 0) and node2 (rank 4) have a round-trip latency of 900 us, against 200 us on a "
          "typical link.\n");
  }
}

TEST_CASE("a host is blamed only for more than half of its links") {
  Fabric fabric(5);
  fabric.rates[{0, 1}] = fabric.rates[{0, 2}] = 1e8;
  const std::vector<Finding> links = fabric.survey().verdict.findings;
  CHECK(links.size() == 2);
  CHECK(std::ranges::none_of(links, &Finding::is_of_host));
  fabric.rates[{0, 3}] = 1e8;
  CHECK(fabric.verdict() == "Slow host: node0 (rank 0) sends 800 Mbit/s, against 10 Gbit/s between the other hosts.\n");
}

TEST_CASE("two slow hosts do not hide each other, and their partners are not blamed") {
  const auto named = [](Fabric fabric) {
    for (const std::size_t host : {1, 3}) {
      fabric.slow_sending(host, 1e8);
      fabric.slow_receiving(host, 1e8);
    }
    std::string names;
    for (const Finding& finding : fabric.survey().verdict.findings) {
      names += fmt::format("({})", fmt::join(finding.hosts, " to "));
    }
    check_disjoint(fabric.rounds);
    return names;
  };
  CHECK(named(Fabric(5)) == "(1)(1)(3)(3)");
  Fabric with_slow_link(6);
  with_slow_link.rates[{0, 4}] = 1e7;
  CHECK(named(with_slow_link) == "(1)(1)(3)(3)(0 to 4)");
}

TEST_CASE("among three hosts, the slow one does not show in the others' rows") {
  Fabric fabric(3);
  fabric.slow_sending(1, 1.25e8);
  fabric.delay(1, 5e-3);
  CHECK(links_as_text(fabric.hosts, fabric.survey())
            .find("node0 (rank 0)  200 us      10 Gbit/s  10 Gbit/s\n"
                  "node1 (rank 2)  5.00 ms     1 Gbit/s   10 Gbit/s\n") != std::string::npos);
}

TEST_CASE("slow is less than half the bandwidth") {
  Fabric fabric(4);
  fabric.slow_sending(3, usual_rate * 0.51);
  CHECK(fabric.verdict() == none_stands_out);
  fabric.slow_sending(3, usual_rate * 0.49);
  CHECK(fabric.verdict().starts_with("Slow host: node3"));
}

TEST_CASE("slow is more than twice the round trip, and 100 microseconds more") {
  for (const auto& [usual, tolerated, slow] : {std::array{200e-6, 390e-6, 410e-6}, std::array{20e-6, 115e-6, 125e-6}}) {
    Fabric fabric(4);
    fabric.round_trip = usual;
    fabric.delay(3, tolerated);
    CHECK(fabric.verdict() == none_stands_out);
    fabric.delay(3, slow);
    CHECK(fabric.verdict().starts_with("Slow host: node3"));
  }
}

TEST_CASE("a suspect is named only if it is slow three times") {
  Fabric fabric(4);
  fabric.disturbances[{1, 2}] = 2;
  CHECK(fabric.verdict() == none_stands_out);
  REQUIRE(fabric.rounds.size() == 5);
  CHECK(fabric.rounds.back().pairs == std::vector<HostPair>{{1, 2}});
  CHECK(fabric.rounds.back().is_of_suspects);
  fabric.disturbances[{1, 2}] = 3;
  CHECK(fabric.verdict().starts_with("Slow link: "));
}

TEST_CASE("a link that stands out only once the noise is gone is measured again too") {
  Fabric fabric(3);
  fabric.rates[{0, 1}] = 1e8;
  fabric.disturbances[{0, 2}] = fabric.disturbances[{1, 2}] = 1;
  const LinkSurvey survey = fabric.survey();
  REQUIRE(survey.verdict.findings.size() == 1);
  CHECK(survey.verdict.findings[0].hosts == std::vector<std::size_t>{0, 1});
  CHECK(survey.links[0].times_measured == 3);
}

TEST_CASE("a slow way between two racks blames no host, but is mentioned") {
  Fabric fabric(8);
  for (std::size_t left = 0; left < 4; ++left) {
    for (std::size_t right = 4; right < 8; ++right) fabric.rates[{left, right}] = fabric.rates[{right, left}] = 1.25e8;
  }
  CHECK(fabric.verdict() ==
        "The links are uneven: the fastest carries 10 Gbit/s, and a typical one 1 Gbit/s.\n" + none_stands_out);
}

TEST_CASE("a cap on each flow is mentioned") {
  Fabric fabric(3);
  fabric.flow_cap = usual_rate / 4;
  CHECK(fabric.verdict() ==
        "One flow gets only 2.5 Gbit/s of the 10 Gbit/s that collectives get; send and recv use one flow.\n" +
            none_stands_out);
}

TEST_CASE("streams that get less than one flow point to a later interface") {
  Fabric fabric(2);
  LinkSurvey survey = fabric.survey();
  survey.links.front().figures.bandwidth = {usual_rate / 4, usual_rate / 3};
  CHECK(links_as_text(fabric.hosts, survey).find("a later one is slow") != std::string::npos);
}

TEST_CASE("two hosts have nothing to compare with but the other direction") {
  Fabric fabric(2);
  const std::string no_verdict = "Two hosts have only one link, so there is nothing to compare it with.\n";
  CHECK(fabric.verdict() == no_verdict);
  fabric.slow_sending(0, 1e6);
  CHECK(fabric.verdict() ==
        "node0 (rank 0) to node1 (rank 2) carries 8 Mbit/s, against 10 Gbit/s the other way.\n" + no_verdict);
  CHECK(fabric.json()["verdict"] == "nothing_to_compare");
}

TEST_CASE("the text is bounded and keeps the slowest, and the JSON has everything") {
  Fabric fabric(200);
  for (std::size_t host = 180; host < 200; ++host) fabric.slow_sending(host, host == 199 ? 1.25e6 : 1.25e8);
  const std::string text = links_as_text(fabric.hosts, fabric.survey());
  CHECK(std::ranges::count(text, '\n') < 50);
  CHECK(text.find("RECEIVES\nnode199 ") != std::string::npos);
  CHECK(text.find("ONE FLOW\nnode199 ") != std::string::npos);
  CHECK(fabric.verdict().starts_with("Slow host: node199 "));
  CHECK(text.ends_with("And 10 more, which --json lists.\n"));
  const nlohmann::json json = fabric.json();
  CHECK(json["slow"].size() == 20);
  CHECK(json["links"].size() == 200 * 15);
}

TEST_CASE("the JSON gives hosts by their ranks") {
  Fabric fabric(4);
  fabric.slow_receiving(3, 1e8);
  fabric.delays[{1, 2}] = 0.01;
  CHECK(fabric.json()["slow"] == nlohmann::json::parse(R"([
    {"kind": "host", "rank": 6, "name": "node3", "in": "receiving", "bytes_per_second": 1e8,
     "typical_bytes_per_second": 1.25e9},
    {"kind": "link", "from": 2, "to": 4, "in": "latency", "round_trip_seconds": 0.01,
     "typical_round_trip_seconds": 0.0002}])"));
}

TEST_CASE("a host's name stays text") {
  Fabric fabric(3);
  fabric.hosts[1].name = "a\"\\{}\x1b[2J\n\xff";
  fabric.slow_sending(1, 1e8);
  CHECK(fabric.verdict().starts_with(R"(Slow host: a"\{}\x1b[2J\x0a\xff (rank 2))"));
  CHECK(links_as_text(fabric.hosts, fabric.survey()).find('\x1b') == std::string::npos);
  CHECK(fabric.json()["hosts"][1]["name"] == "a\"\\{}\x1b[2J\n\uFFFD");
}

}  // namespace
}  // namespace rallypoint::cli
