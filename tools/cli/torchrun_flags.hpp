#pragma once

#include <string>
#include <vector>

namespace rallypoint::cli {

/// Throws a `UsageError` that says what to use instead, if one of `words` is a flag of torchrun that `run` lacks.
void refuse_torchrun_flags(const std::vector<std::string>& words);

/// The value of `--nnodes` or `--nproc-per-node`, without the other forms that torchrun takes.
int parse_node_count(const std::string& text);
int parse_workers_per_node(const std::string& text);

}  // namespace rallypoint::cli
