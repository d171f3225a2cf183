#include "common/topology/topology.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <unordered_map>

namespace rallypoint::detail {
namespace {

/// How many of `ranks` can run at once.
int count_cpus(std::span<const RankLocation> locations, std::span<const int> ranks) {
  std::map<int, int> by_first_cpu;
  for (const int rank : ranks) {
    int& cpus = by_first_cpu[locations[rank].first_cpu];
    cpus = std::max({cpus, locations[rank].cpus, 1});
  }
  std::int64_t total = 0;
  for (const auto& [first_cpu, cpus] : by_first_cpu) total += cpus;
  return static_cast<int>(std::min<std::int64_t>(total, std::ssize(ranks)));
}

}  // namespace

Topology::Topology(std::span<const RankLocation> locations) {
  std::unordered_map<std::string_view, int> host_numbers;
  for (int rank = 0; rank < std::ssize(locations); ++rank) {
    const auto [entry, is_new] = host_numbers.try_emplace(locations[rank].host_id, static_cast<int>(hosts_.size()));
    if (is_new) hosts_.emplace_back();
    Host& host = hosts_[entry->second];
    host_indices_.push_back({.host = entry->second, .member = static_cast<int>(host.ranks.size())});
    host.ranks.push_back(rank);
    host.shared_memory = host.shared_memory && locations[rank].allows_shared_memory;
  }
  int position = 0;
  for (Host& host : hosts_) {
    host.first_position = position;
    host.cpus = count_cpus(locations, host.ranks);
    rails_ = std::min(rails_, static_cast<int>(host.ranks.size()));
    position += static_cast<int>(host.ranks.size());
  }
  in_rank_order_ = std::ranges::is_sorted(host_indices_, {}, &HostIndex::host);
}

Placement Topology::placement(int rank) const {
  const HostIndex index = host_indices_.at(rank);
  const Host& host = hosts_[index.host];
  const int local_size = static_cast<int>(host.ranks.size());
  const int host_count = static_cast<int>(hosts_.size());
  Placement placement{
      .rank = rank,
      .world_size = static_cast<int>(host_indices_.size()),
      .local_world_size = local_size,
      .position = host.first_position + index.member,
      .in_rank_order = in_rank_order_,
      .shared_memory = host.shared_memory,
      .local = {.shape = {.size = local_size, .cpus = host.cpus}, .member = index.member},
      .hosts = {.shape = {.size = host_count, .cpus = host_count, .spans_hosts = true}, .member = index.host},
      .rails = rails_};
  for (const int member : placement.local.shape.neighbours(index.member)) {
    placement.local.neighbour_ranks.push_back(host.ranks[member]);
  }
  if (!placement.is_on_a_rail()) return placement;
  for (const int other : placement.hosts.shape.neighbours(index.host)) {
    placement.hosts.neighbour_ranks.push_back(hosts_[other].ranks[index.member]);
  }
  return placement;
}

std::vector<int> Topology::peers(int rank) const {
  const Placement place = placement(rank);
  std::vector<int> ranks = place.local.neighbour_ranks;
  ranks.insert(ranks.end(), place.hosts.neighbour_ranks.begin(), place.hosts.neighbour_ranks.end());
  std::ranges::sort(ranks);
  return ranks;
}

}  // namespace rallypoint::detail
