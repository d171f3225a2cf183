#pragma once

#include <istream>
#include <string>

namespace rallypoint::detail {

/// The tightest quota, in whole CPUs, on the cgroups that `memberships` lists as /proc does, or on any above them.
int cgroup_cpu_limit(std::istream& memberships, const std::string& root);
/// The lowest CPU that this process may run on, for `RankLocation::first_cpu`.
int first_cpu();

}  // namespace rallypoint::detail
