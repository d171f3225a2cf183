#pragma once

#include <string>
#include <vector>

#include "common/topology/topology.hpp"

namespace rallypoint::detail::testing {

/// `hosts[rank]` numbers the host that the rank is on.
inline Topology topology_of(const std::vector<int>& hosts, int cpus, bool shared_memory = false) {
  std::vector<std::string> names(hosts.size());
  std::vector<RankLocation> locations(hosts.size());
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    names[rank] = std::to_string(hosts[rank]);
    locations[rank] = {.host_id = names[rank], .cpus = cpus, .allows_shared_memory = shared_memory};
  }
  return Topology(locations);
}

}  // namespace rallypoint::detail::testing
