#pragma once

#include <map>
#include <string>
#include <vector>

#include "children.hpp"
#include "commands.hpp"
#include "node_layout.hpp"
#include "output_relay.hpp"
#include "standard_input.hpp"
#include "torch_environment.hpp"

namespace rallypoint::cli {

/// Starts this node's workers, each with its variables, its input and its output.
class Workers {
 public:
  /// Throws if the limit on open files has no room for the job, if `--log-dir` cannot be written, or if the port of
  /// PyTorch's store is taken.
  Workers(const RunOptions& options, const TrackerSettings& settings, const NodeLayout& layout, Children& children);

  /// `job` tells it of its tracker. Throws `std::system_error` if the program cannot be run.
  pid_t start(int task, int attempt, const Environment& job);
  OutputRelay& relay() { return relay_; }

 private:
  void check_room_for_files() const;
  void open_logs(const std::string& directory);

  const RunOptions& options_;
  const NodeLayout& layout_;
  Children& children_;
  std::string protocol_;
  /// What a worker gets unless the user has set it.
  Environment defaults_;
  std::optional<TorchEnvironment> torch_;
  StandardInput input_;
  std::map<int, File> logs_;
  OutputRelay relay_;
};

/// Whether the job can outlive a worker, by replacing it or by shrinking.
bool recovers(const TrackerSettings& settings);

}  // namespace rallypoint::cli
