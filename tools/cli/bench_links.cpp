#include "bench_links.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include "console.hpp"
#include "link_probe.hpp"

namespace rallypoint::cli {
namespace {

/// Rank 0 leads. In each round it tells every rank one of these, or its partner's rank.
constexpr int sit_out = -1;
constexpr int all_done = -2;

/// A rank that sits out waits for as long as the slowest pair takes, and that pair's own calls have the `timeout`.
constexpr CallOptions between_rounds{.label = "bench --links", .timeout = Seconds(0)};

/// Equal on one kernel and in one network namespace, which is what the library calls a host. `local_rank` would not do:
/// each launcher numbers its own workers from 0, and several may share a host.
std::string host_identity(const Communicator& comm) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  const std::string network = std::filesystem::read_symlink("/proc/self/ns/net", unknown);
  return boot.empty() || unknown ? std::to_string(comm.rank()) : boot + network;
}

std::vector<std::string> texts_of_all(Communicator& comm, const std::string& mine) {
  const Gathered<char> all = comm.allgatherv(mine, between_rounds);
  std::vector<std::string> texts;
  const char* next = all.data.data();
  for (const std::size_t size : all.sizes) {
    texts.emplace_back(next, size);
    next += size;
  }
  return texts;
}

/// Only rank 0's `orders` count.
int own_order(Communicator& comm, const std::vector<int>& orders = {}) {
  int order = sit_out;
  comm.scatter(orders.data(), &order, 1, 0, between_rounds);
  return order;
}

/// On rank 0, gives what every rank has measured.
std::vector<LinkFigures> play_round(Communicator& comm, LinkProbe& probe, int partner) {
  std::array<LinkFigures, 1> figures{};
  if (partner != sit_out) {
    Communicator pair = comm.subgroup({std::min(comm.rank(), partner), std::max(comm.rank(), partner)}, "link");
    figures[0] = probe.measure(pair);
    pair.leave();
  }
  return comm.gather(figures, 0, between_rounds);
}

LinkSurvey lead_rounds(Communicator& comm, LinkProbe& probe, const std::vector<MeasuringHost>& hosts) {
  const auto world_size = static_cast<std::size_t>(comm.world_size());
  LinkSurvey survey = survey_links(hosts.size(), [&](const LinkRound& round) {
    say(fmt::format("round {} of {}: measuring {} of hosts{}", round.number, round.count,
                    round.pairs.size() == 1 ? "1 pair" : fmt::format("{} pairs", round.pairs.size()),
                    round.is_of_suspects ? " again, which looked slow" : ""));
    std::vector<int> orders(world_size, sit_out);
    for (const auto& [first, second] : round.pairs) {
      orders[hosts[first].rank] = hosts[second].rank;
      orders[hosts[second].rank] = hosts[first].rank;
    }
    const std::vector<LinkFigures> by_rank = play_round(comm, probe, own_order(comm, orders));
    std::vector<LinkFigures> by_pair;
    by_pair.reserve(round.pairs.size());
    for (const HostPair& pair : round.pairs) by_pair.push_back(by_rank[hosts[pair[0]].rank]);
    return by_pair;
  });
  own_order(comm, std::vector<int>(world_size, all_done));
  return survey;
}

}  // namespace

std::vector<MeasuringHost> find_hosts(Communicator& comm) {
  const std::vector<std::string> identities = texts_of_all(comm, host_identity(comm));
  const std::vector<std::string> names = texts_of_all(comm, comm.processor_name());
  std::set<std::string_view> seen;
  std::vector<MeasuringHost> hosts;
  for (int rank = 0; rank < comm.world_size(); ++rank) {
    if (seen.insert(identities[rank]).second) hosts.push_back({rank, names[rank]});
  }
  return hosts;
}

void measure_links(Communicator& comm, const std::vector<MeasuringHost>& hosts, const BenchOptions& options) {
  LinkProbe probe{Seconds(options.seconds_per_size)};
  if (comm.rank() == 0) {
    const LinkSurvey survey = lead_rounds(comm, probe, hosts);
    show(options.json ? links_as_json(hosts, survey) : links_as_text(hosts, survey));
  } else {
    for (int order = own_order(comm); order != all_done; order = own_order(comm)) play_round(comm, probe, order);
  }
}

}  // namespace rallypoint::cli
