#pragma once

#include <rallypoint/worker.hpp>

#include <vector>

#include "commands.hpp"
#include "link_report.hpp"

namespace rallypoint::cli {

/// Each host with its lowest rank, in the order of those. A collective.
std::vector<MeasuringHost> find_hosts(Communicator& comm);
/// Measures the links among two or more hosts, and prints the report on rank 0. Every rank calls it.
void measure_links(Communicator& comm, const std::vector<MeasuringHost>& hosts, const BenchOptions& options);

}  // namespace rallypoint::cli
