#include <doctest/doctest.h>

#include <climits>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "common/base/byte_units.hpp"
#include "common/base/secrets.hpp"
#include "worker/transport/cpus.hpp"
#include "worker/transport/shm/shm_team.hpp"

namespace rallypoint::detail::testing {
namespace {

TEST_CASE("the tightest CPU quota on the way up counts, in either version of cgroups") {
  const std::filesystem::path root = std::filesystem::temp_directory_path() / ("cgroups-" + random_id());
  const auto write = [&](const std::string& file, const std::string& text) {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text << '\n';
  };
  const auto limit = [&](const std::string& memberships) {
    std::istringstream text(memberships);
    return cgroup_cpu_limit(text, root);
  };
  write("pod/cpu.max", "250000 100000");
  write("pod/container/cpu.max", "max 100000");
  write("cpu/job/cpu.cfs_quota_us", "50000");
  write("cpu/job/cpu.cfs_period_us", "100000");
  CHECK(limit("0::/pod/container\n") == 3);
  CHECK(limit("3:cpuset:/job\n0::/\n") == INT_MAX);
  CHECK(limit("3:cpuset:/\n2:cpu,cpuacct:/job\n0::/\n") == 1);
  std::filesystem::remove_all(root);
}

TEST_CASE("a host's shared memory is under 1 MiB for each rank") {
  for (const int ranks : {2, 3, 16, 17, 257, 1024}) CHECK(ShmTeams::bytes_for(ranks) < ranks * mebibyte);
}

}  // namespace
}  // namespace rallypoint::detail::testing
