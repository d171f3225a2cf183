#include "placement.hpp"

#include <fmt/core.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "console.hpp"
#include "environment.hpp"
#include "posix.hpp"

namespace rallypoint::cli {
namespace {

constexpr int default_port = 29500;

/// What one scheduler's variables tell a launcher that it starts once on each node.
struct SchedulerDefaults {
  std::optional<int> workers{};
  std::optional<int> nodes{};
  std::string nodes_from{};
  std::optional<int> node_rank{};
  std::optional<HostAndPort> tracker{};
};

std::optional<HostAndPort> address_in(const char* host_variable, const char* port_variable) {
  const auto host = variable(host_variable);
  if (!host) return {};
  return HostAndPort{*host, number_variable(port_variable).value_or(default_port)};
}

/// The first name in a list such as "gpu[07-09,12]-ib,cpu1".
std::string first_slurm_node(std::string_view list) {
  std::string name;
  while (!list.empty() && list.front() != ',') {
    if (list.front() == '[') {
      name += list.substr(1, list.find_first_of(",-]") - 1);
      list.remove_prefix(std::min(list.find(']'), list.size() - 1));
    } else {
      name += list.front();
    }
    list.remove_prefix(1);
  }
  return name;
}

std::optional<SchedulerDefaults> from_slurm() {
  const auto list = variable("SLURM_STEP_NODELIST");
  const auto nodes = number_variable("SLURM_STEP_NUM_NODES");
  if (!list || !nodes) return {};
  // With several tasks on a node, each is a job of its own rather than that node's launcher.
  if (number_variable("SLURM_STEP_NUM_TASKS").value_or(*nodes) != *nodes) return {};
  if (*nodes == 1) return SchedulerDefaults{.nodes = 1};  // As in the shell of `salloc`, whose step id is huge.
  // Jobs and steps that share their first node need different ports, below the range that the kernel hands out.
  const auto job = static_cast<long>(number_variable("SLURM_JOB_ID").value_or(0));
  const auto port = static_cast<int>(20000 + ((job * 16 + number_variable("SLURM_STEP_ID").value_or(0)) % 10000));
  return SchedulerDefaults{.nodes = nodes,
                           .nodes_from = "SLURM_STEP_NUM_NODES",
                           .node_rank = number_variable("SLURM_NODEID"),
                           .tracker = HostAndPort{first_slurm_node(*list), port}};
}

std::optional<SchedulerDefaults> from_kubeflow_job() {
  // torchrun sets the same variables for each of its processes, and LOCAL_RANK with them.
  if (!variable("MASTER_ADDR") || !variable("RANK") || !variable("WORLD_SIZE") || variable("LOCAL_RANK")) return {};
  return SchedulerDefaults{.nodes = number_variable("WORLD_SIZE"),
                           .nodes_from = "WORLD_SIZE",
                           .node_rank = number_variable("RANK"),
                           .tracker = address_in("MASTER_ADDR", "MASTER_PORT")};
}

std::optional<SchedulerDefaults> from_kubeflow_trainer() {
  if (!variable("DMLC_TRACKER_URI") || !variable("DMLC_TASK_ID")) return {};
  return SchedulerDefaults{.workers = number_variable("DMLC_NUM_WORKER"),
                           .node_rank = number_variable("DMLC_TASK_ID"),
                           .tracker = address_in("DMLC_TRACKER_URI", "DMLC_TRACKER_PORT")};
}

std::optional<SchedulerDefaults> from_indexed_job() {
  SchedulerDefaults defaults{.node_rank = number_variable("JOB_COMPLETION_INDEX")};
  if (!defaults.node_rank) return {};
  const std::string pod = variable("HOSTNAME").value_or("");
  const std::string suffix = fmt::format("-{}", *defaults.node_rank);
  if (pod.ends_with(suffix)) {
    const std::string job = pod.substr(0, pod.size() - suffix.size());
    defaults.tracker = HostAndPort{fmt::format("{0}-0.{0}", job), default_port};
  }
  return defaults;
}

SchedulerDefaults scheduler_defaults(const RunOptions& options) {
  const bool flags_say_it_all = options.nodes == 1 || (options.nodes && options.node_rank && options.tracker);
  const bool inside_a_worker = variable("RALLYPOINT_LOCAL_RANK").has_value();
  if (flags_say_it_all || inside_a_worker) return {};
  for (const auto source : {from_kubeflow_job, from_kubeflow_trainer, from_slurm, from_indexed_job}) {
    if (auto defaults = source()) return *defaults;
  }
  return {};
}

HostAndPort parse_tracker_flag(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  HostAndPort address{text.substr(0, colon)};
  const bool bracketed = address.host.starts_with('[') && address.host.ends_with(']');
  if (bracketed) address.host = address.host.substr(1, address.host.size() - 2);
  const char* const end = text.data() + text.size();
  const bool has_port = colon != std::string::npos && std::from_chars(&text[colon + 1], end, address.port).ptr == end;
  const bool has_host =
      !address.host.empty() && address.host.find_first_of(bracketed ? "/ " : ":/ ") == std::string::npos;
  if (!has_host || !has_port || address.port < 1 || address.port > 65535) {
    throw UsageError(fmt::format("--tracker is \"{}\", but should be HOST:PORT or [IPV6]:PORT", harmless(text)));
  }
  return address;
}

void check(const Placement& placement) {
  if (placement.nodes < 1 || placement.nodes > std::max(placement.workers, 1)) {
    throw UsageError(fmt::format("{} is {}, but should be from 1 to {}: -n counts the workers of all nodes together",
                                 placement.nodes_from, placement.nodes, placement.workers));
  }
  if (placement.node_rank < 0 || placement.node_rank >= placement.nodes) {
    throw UsageError(fmt::format("the node rank is {}, but with {} {} it should be from 0 to {}", placement.node_rank,
                                 placement.nodes_from, placement.nodes, placement.nodes - 1));
  }
}

}  // namespace

std::string HostAndPort::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

int Placement::first_task() const { return (node_rank * (workers / nodes)) + std::min(node_rank, workers % nodes); }

int Placement::local_workers() const { return (workers / nodes) + (node_rank < workers % nodes ? 1 : 0); }

Placement place(const RunOptions& options, std::optional<int> workers) {
  const SchedulerDefaults defaults = scheduler_defaults(options);
  if (!workers) workers = defaults.workers;
  if (!workers) throw UsageError("say how many workers the job has, as in: rallypoint run -n 4 -- ./train");

  Placement placement;
  placement.workers = *workers;
  placement.nodes = options.nodes.value_or(defaults.nodes.value_or(1));
  placement.node_rank = options.node_rank.value_or(0);
  if (!options.nodes && defaults.nodes) placement.nodes_from = defaults.nodes_from;
  if (options.tracker) placement.tracker = parse_tracker_flag(*options.tracker);
  if (placement.nodes > 1) {
    if (!options.node_rank && !defaults.node_rank) throw UsageError("with several nodes, give each its --node-rank");
    placement.node_rank = options.node_rank ? *options.node_rank : defaults.node_rank.value_or(0);
    if (!placement.tracker) placement.tracker = defaults.tracker;
    if (!placement.tracker) throw UsageError("with several nodes, give node 0's address as --tracker HOST:PORT");
  } else if (!options.nodes && !defaults.nodes && defaults.node_rank) {
    // Otherwise each pod would run a whole job of its own, and report success.
    if (defaults.node_rank > 0) {
      throw UsageError(
          fmt::format("this is pod {} of its job; give --nodes with the number of pods, or --nodes 1 for "
                      "each to run a whole job of its own",
                      *defaults.node_rank));
    }
  }
  check(placement);
  return placement;
}

std::optional<std::string> schedulers_job_name() {
  // The tasks of an array, each with a job id and one node of its own, may be the nodes of one job.
  const bool is_array_node = variable("SLURM_ARRAY_JOB_ID") && number_variable("SLURM_JOB_NUM_NODES") == 1;
  const auto id = variable(is_array_node ? "SLURM_ARRAY_JOB_ID" : "SLURM_JOB_ID");
  return id ? std::optional("slurm-" + *id) : std::nullopt;
}

std::string address_to_bind(const std::string& host) {
  if (host == "localhost") return "127.0.0.1";
  // A name may not resolve yet, or only to loopback here, and a Service's address is not ours to bind.
  constexpr const char* every_address = "::";
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return every_address;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, freeaddrinfo);
  const File probe(socket(address->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), "cannot make a socket for " + host);
  return bind(probe.get(), address->ai_addr, address->ai_addrlen) == 0 ? host : every_address;
}

}  // namespace rallypoint::cli
