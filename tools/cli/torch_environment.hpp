#pragma once

#include <rallypoint/tracker_settings.hpp>

#include "commands.hpp"
#include "environment.hpp"
#include "node_layout.hpp"
#include "posix.hpp"

namespace rallypoint::cli {

/// The variables that torchrun gives its workers. Rank 0 will host PyTorch's store, and node 0 keeps a port for that
/// for as long as this object lives.
class TorchEnvironment {
 public:
  /// Throws if the store's port is taken.
  TorchEnvironment(const TorchOptions& options, const TrackerSettings& settings, const NodeLayout& layout);

  void add_to(Environment& environment, int task, int attempt) const;

 private:
  int first_task_;
  File reservation_;
  Environment shared_;
};

}  // namespace rallypoint::cli
