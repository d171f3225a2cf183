#include "torchrun_flags.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "console.hpp"
#include "environment.hpp"

namespace rallypoint::cli {
namespace {

struct Advice {
  std::string_view flag;
  std::string_view instead;
};

constexpr std::string_view for_rendezvous =
    "one node needs no flag, and several need --nodes, --node-rank and --tracker HOST:PORT, unless Slurm or Kubeflow "
    "started them";
constexpr std::string_view for_output =
    "every worker's output is shown after its rank; see --log-dir DIR and --no-prefix";
constexpr std::string_view leave_out = "leave it out";

constexpr auto advice = std::to_array<Advice>({
    {"--rdzv-backend", for_rendezvous},
    {"--rdzv-endpoint", for_rendezvous},
    {"--rdzv-id", "use --job-name"},
    {"--rdzv-conf", "the time limits are --join-timeout and --heartbeat-timeout"},
    {"--local-addr", "the other nodes reach node 0 at --tracker HOST:PORT"},
    {"--shutdown-timeout", "use --grace"},
    {"--signals-to-handle", "SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1 and SIGUSR2 are always passed on"},
    {"--numa-binding", "start each worker through numactl, by a script that reads LOCAL_RANK"},
    {"--virtual-local-rank", "set CUDA_VISIBLE_DEVICES in a script that reads LOCAL_RANK"},
    {"-r", for_output},
    {"--redirects", for_output},
    {"-t", for_output},
    {"--tee", for_output},
    {"--local-ranks-filter", for_output},
    {"--log-line-prefix-template", for_output},
    {"--duplicate-stdout-filters", for_output},
    {"--duplicate-stderr-filters", for_output},
    {"--logs-specs", for_output},
    {"--event-log-handler", leave_out},
    {"--exit-barrier-timeout", leave_out},
    {"--monitor-interval", leave_out},
    {"--role", leave_out},
    {"--run-path", leave_out},
    {"--start-method", leave_out},
});

/// With dashes, these are flags of ours.
constexpr auto advice_for_underscores = std::to_array<Advice>({
    {"--max_restarts", "use --max-attempts, which also counts the first start"},
    {"--log_dir", "use --log-dir"},
});

std::optional<int> positive_number(const std::string& text) {
  const std::optional<int> number = whole_number(text);
  return number > 0 ? number : std::nullopt;
}

}  // namespace

void refuse_torchrun_flags(const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    const std::string flag = word.substr(0, word.find('='));
    const auto refuse = [&](const auto& table, std::string_view spelling) {
      const auto found = std::ranges::find(table, spelling, &Advice::flag);
      if (found != table.end()) throw UsageError(fmt::format("{} is torchrun's flag; here, {}", flag, found->instead));
    };
    std::string with_dashes = flag;
    std::ranges::replace(with_dashes, '_', '-');
    refuse(advice, with_dashes);
    refuse(advice_for_underscores, flag);
  }
}

int parse_node_count(const std::string& text) {
  if (const std::optional<int> count = positive_number(text)) return *count;
  throw UsageError(fmt::format("--nnodes is \"{}\", but should be one number from 1: the nodes of a job are fixed",
                               printable(text)));
}

int parse_workers_per_node(const std::string& text) {
  if (const std::optional<int> count = positive_number(text)) return *count;
  throw UsageError(fmt::format(
      "--nproc-per-node is \"{}\", but should be a number from 1, such as that of the node's GPUs", printable(text)));
}

}  // namespace rallypoint::cli
