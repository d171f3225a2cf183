#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace rallypoint::cli {

/// The names in a list such as "gpu[07-09,12]-ib,cpu1", up to the first `most` of them.
std::vector<std::string> slurm_nodes(std::string_view list, std::size_t most);

/// What to dial for a node. Its name may be an alias that only Slurm knows.
std::string slurm_node_address(const std::string& name);

}  // namespace rallypoint::cli
