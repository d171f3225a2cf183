#include "schedulers.hpp"

#include <fmt/format.h>
#include <netdb.h>

#include <algorithm>

#include "console.hpp"
#include "environment.hpp"
#include "slurm.hpp"

namespace rallypoint::cli {
namespace {

std::optional<NamedNumber> named_number(const char* name) {
  const auto value = number_variable(name);
  return value ? std::optional(NamedNumber{name, *value}) : std::nullopt;
}

SchedulerDefaults with_tracker(SchedulerDefaults defaults, const char* host_variable, const char* port_variable) {
  const auto host = variable(host_variable);
  if (!host) return defaults;
  defaults.tracker_from = host_variable;
  defaults.find_tracker = [host = *host, port_variable] {
    // Kubernetes gives every pod NAME_PORT=tcp://ADDRESS:PORT for each Service of its namespace.
    const bool is_service_link = variable(port_variable).value_or("").starts_with("tcp://");
    return HostAndPort{host, is_service_link ? default_port : number_variable(port_variable).value_or(default_port)};
  };
  return defaults;
}

/// The number of nodes in this Slurm step, if each has one task. With several, each is a job of its own rather than
/// that node's launcher.
std::optional<NamedNumber> slurm_step_nodes() {
  auto nodes = named_number("SLURM_STEP_NUM_NODES");
  if (!nodes || !variable("SLURM_STEP_NODELIST")) return {};
  return number_variable("SLURM_STEP_NUM_TASKS").value_or(nodes->value) == nodes->value ? nodes : std::nullopt;
}

std::optional<SchedulerDefaults> from_slurm_step() {
  const auto nodes = slurm_step_nodes();
  if (!nodes || nodes->value <= 1) return {};
  const std::string list = variable("SLURM_STEP_NODELIST").value_or("");
  const auto count = static_cast<std::size_t>(nodes->value);
  const std::vector<std::string> names = slurm_nodes(list, count + 1);
  if (names.empty()) throw UsageError(fmt::format("SLURM_STEP_NODELIST is \"{}\", and names no node", printable(list)));

  // A heterogeneous step sorts its list by name, but numbers its nodes by component.
  auto node_rank = named_number("SLURM_NODEID");
  const auto own = std::ranges::find(names, variable("SLURMD_NODENAME").value_or(""));
  if (const auto place = static_cast<int>(own - names.begin());
      own != names.end() && names.size() == count && (!node_rank || node_rank->value != place)) {
    node_rank = {"the place of SLURMD_NODENAME in SLURM_STEP_NODELIST", place};
  }
  // Jobs and steps that share their first node need different ports, below the range that the kernel hands out.
  const auto find_tracker = [first = names.front()] {
    const auto job = static_cast<long>(number_variable("SLURM_JOB_ID").value_or(0));
    const auto port = static_cast<int>(20000 + ((job * 16 + number_variable("SLURM_STEP_ID").value_or(0)) % 10000));
    return HostAndPort{slurm_node_address(first), port};
  };
  return SchedulerDefaults{
      .nodes = nodes, .node_rank = node_rank, .find_tracker = find_tracker, .tracker_from = "SLURM_STEP_NODELIST"};
}

/// As in the shell of `salloc`.
std::optional<SchedulerDefaults> from_slurm_node() {
  const auto nodes = slurm_step_nodes();
  return nodes ? std::optional(SchedulerDefaults{.nodes = nodes}) : std::nullopt;
}

/// torchrun passes the pod's variables on to each of its processes, and sets the same ones anew.
bool is_under_torchrun() { return variable("LOCAL_RANK").has_value(); }

/// What Kubeflow's PyTorchJob and its Trainer's torch runtime prepare for torchrun.
std::optional<SchedulerDefaults> from_torchrun_pod() {
  if (!variable("PET_NODE_RANK") || is_under_torchrun()) return {};
  const bool is_elastic = variable("PET_NNODES").value_or("").find(':') != std::string::npos;
  // It may also be a word, such as "auto".
  const std::optional<int> per_node = whole_number(variable("PET_NPROC_PER_NODE").value_or(""));
  const SchedulerDefaults defaults{.workers_per_node = per_node,
                                   .nodes = is_elastic ? std::nullopt : named_number("PET_NNODES"),
                                   .node_rank = named_number("PET_NODE_RANK")};
  return with_tracker(with_tracker(defaults, "MASTER_ADDR", "MASTER_PORT"), "PET_MASTER_ADDR", "PET_MASTER_PORT");
}

std::optional<SchedulerDefaults> from_kubeflow_job() {
  if (!variable("MASTER_ADDR") || !variable("RANK") || !variable("WORLD_SIZE") || is_under_torchrun()) return {};
  return with_tracker({.nodes = named_number("WORLD_SIZE"), .node_rank = named_number("RANK")}, "MASTER_ADDR",
                      "MASTER_PORT");
}

std::optional<SchedulerDefaults> from_xgboost_runtime() {
  if (!variable("DMLC_TRACKER_URI") || !variable("DMLC_TASK_ID")) return {};
  return with_tracker({.workers = named_number("DMLC_NUM_WORKER"), .node_rank = named_number("DMLC_TASK_ID")},
                      "DMLC_TRACKER_URI", "DMLC_TRACKER_PORT");
}

/// The kubelet puts POD.SUBDOMAIN.NAMESPACE.svc.CLUSTER into the pod's /etc/hosts. In a JobSet, the subdomain is not
/// the Job's name.
std::optional<std::string> subdomain_of(const std::string& pod) {
  addrinfo hints{};
  hints.ai_flags = AI_CANONNAME;
  addrinfo* found = nullptr;
  if (getaddrinfo(pod.c_str(), nullptr, &hints, &found) != 0) return {};
  const std::string name = found->ai_canonname;
  freeaddrinfo(found);
  if (!name.starts_with(pod + '.') || name.find(".svc.") == std::string::npos) return {};
  const std::size_t start = pod.size() + 1;
  return name.substr(start, name.find('.', start) - start);
}

std::optional<SchedulerDefaults> from_indexed_job() {
  SchedulerDefaults defaults{.node_rank = named_number("JOB_COMPLETION_INDEX"), .tracker_from = "HOSTNAME"};
  if (!defaults.node_rank) return {};
  const std::string pod = variable("HOSTNAME").value_or("");
  const std::string suffix = fmt::format("-{}", defaults.node_rank->value);
  if (pod.ends_with(suffix)) {
    defaults.find_tracker = [pod, job = pod.substr(0, pod.size() - suffix.size())] {
      return HostAndPort{fmt::format("{}-0.{}", job, subdomain_of(pod).value_or(job)), default_port};
    };
  }
  return defaults;
}

}  // namespace

SchedulerDefaults scheduler_defaults() {
  // A step of several nodes comes first, since batch scripts often export PyTorch's variables, with RANK=0 for all.
  for (const auto source : {from_slurm_step, from_torchrun_pod, from_kubeflow_job, from_xgboost_runtime,
                            from_slurm_node, from_indexed_job}) {
    if (auto defaults = source()) return *defaults;
  }
  return {};
}

}  // namespace rallypoint::cli
