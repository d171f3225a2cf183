#include <sched.h>
#include <rallypoint/worker.hpp>

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>

#include "worker/transport/cpus.hpp"

namespace rallypoint::detail {
namespace {

cpu_set_t affinity() {
  cpu_set_t cpus{};
  // The call fails only where there are more CPUs than the set has room for.
  if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) {
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) CPU_SET(cpu, &cpus);
  }
  return cpus;
}

/// The whole CPUs that a quota is worth. No limit reads "max" or -1.
int quota_in_cpus(std::istream& quota_text, std::istream& period_text) {
  long quota = 0;
  long period = 0;
  if (!(quota_text >> quota) || !(period_text >> period) || quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::min<long>((quota + period - 1) / period, INT_MAX));
}

int limit_of_cgroup(const std::string& root, const std::string& path, bool unified) {
  if (unified) {
    std::ifstream both(root + path + "/cpu.max");
    return quota_in_cpus(both, both);
  }
  std::ifstream quota(root + "/cpu" + path + "/cpu.cfs_quota_us");
  std::ifstream period(root + "/cpu" + path + "/cpu.cfs_period_us");
  return quota_in_cpus(quota, period);
}

}  // namespace

int cgroup_cpu_limit(std::istream& memberships, const std::string& root) {
  int limit = INT_MAX;
  for (std::string number, controllers, path; std::getline(memberships, number, ':') &&
                                              std::getline(memberships, controllers, ':') &&
                                              std::getline(memberships, path);) {
    const bool unified = controllers.empty();
    if (!unified && (',' + controllers + ',').find(",cpu,") == std::string::npos) continue;
    if (path == "/") path.clear();
    limit = std::min(limit, limit_of_cgroup(root, path, unified));
    while (path.starts_with('/')) {
      path.erase(path.rfind('/'));
      limit = std::min(limit, limit_of_cgroup(root, path, unified));
    }
  }
  return limit;
}

int first_cpu() {
  const cpu_set_t cpus = affinity();
  int cpu = 0;
  while (CPU_ISSET(cpu, &cpus) == 0) ++cpu;
  return cpu;
}

}  // namespace rallypoint::detail

int rallypoint::usable_cpus() {
  const cpu_set_t cpus = detail::affinity();
  std::ifstream memberships("/proc/self/cgroup");
  return std::min(CPU_COUNT(&cpus), detail::cgroup_cpu_limit(memberships, "/sys/fs/cgroup"));
}
