#include "torch_environment.hpp"

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <random>

#include "console.hpp"

namespace rallypoint::cli {
namespace {

/// 0 for any free one.
int store_port(const TorchOptions& options, const TrackerSettings& settings, const NodeLayout& layout) {
  if (!options.master_port) return layout.nodes > 1 && layout.tracker ? companion_port(layout.tracker->port) : 0;
  if (options.master_port == settings.port || (layout.tracker && options.master_port == layout.tracker->port)) {
    throw UsageError(fmt::format("--master-port is {}, which is the tracker's port; leave it out, or choose another",
                                 *options.master_port));
  }
  return *options.master_port;
}

/// Binds without listening, and returns the port. The kernel then gives it to nobody who asks for a free one, while
/// PyTorch, which also sets SO_REUSEADDR, can still listen there.
int reserve(const File& socket, int port) {
  const int on = 1;
  setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(static_cast<std::uint16_t>(port));
  socklen_t size = sizeof address;
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(socket.get(), generic, size) != 0 || getsockname(socket.get(), generic, &size) != 0) {
    throw_errno(fmt::format("cannot use port {} for PyTorch's store (choose another with --master-port)", port));
  }
  return ntohs(address.sin_port);
}

std::string run_id(const TrackerSettings& settings, const NodeLayout& layout) {
  if (settings.job_name) return *settings.job_name;
  // The nodes must agree, and this is torchrun's word for a job without a name.
  if (layout.nodes > 1) return "none";
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

}  // namespace

TorchEnvironment::TorchEnvironment(const TorchOptions& options, const TrackerSettings& settings,
                                   const NodeLayout& layout)
    : first_task_(layout.first_task()) {
  int port = store_port(options, settings, layout);
  if (layout.node_rank == 0) {
    reservation_ = File(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot make a socket");
    port = reserve(reservation_, port);
  }
  shared_ = {{"RALLYPOINT_TORCH", "1"},
             {"MASTER_ADDR", options.master_addr.value_or(layout.tracker ? layout.tracker->host : "127.0.0.1")},
             {"MASTER_PORT", std::to_string(port)},
             {"WORLD_SIZE", std::to_string(layout.workers)},
             {"LOCAL_WORLD_SIZE", std::to_string(layout.local_workers())},
             {"GROUP_RANK", std::to_string(layout.node_rank)},
             {"GROUP_WORLD_SIZE", std::to_string(layout.nodes)},
             {"ROLE_NAME", "default"},
             {"ROLE_WORLD_SIZE", std::to_string(layout.workers)},
             {"TORCHELASTIC_RUN_ID", run_id(settings, layout)},
             {"TORCHELASTIC_MAX_RESTARTS", std::to_string(settings.max_attempts.value_or(1) - 1)}};
}

void TorchEnvironment::add_to(Environment& environment, int task, int attempt) const {
  // They speak of an outer torchrun. With the first, every rank would wait for a store that nobody hosts.
  environment.erase("TORCHELASTIC_USE_AGENT_STORE");
  environment.erase("TORCHELASTIC_ERROR_FILE");
  environment.emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  for (const auto& [name, value] : shared_) environment[name] = value;
  environment["RANK"] = environment["ROLE_RANK"] = std::to_string(task);
  environment["LOCAL_RANK"] = std::to_string(task - first_task_);
  environment["TORCHELASTIC_RESTART_COUNT"] = std::to_string(attempt);
}

}  // namespace rallypoint::cli
