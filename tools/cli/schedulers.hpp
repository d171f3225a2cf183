#pragma once

#include <functional>
#include <optional>
#include <string>

#include "node_layout.hpp"

namespace rallypoint::cli {

/// A number, and the flag or variable that gave it.
struct NamedNumber {
  std::string name;
  int value = 0;
};

/// What a scheduler's variables tell a launcher that it starts once on each node.
struct SchedulerDefaults {
  std::optional<NamedNumber> workers{};
  /// Meant for torchrun, so it counts only under `--torch`.
  std::optional<int> workers_per_node{};
  std::optional<NamedNumber> nodes{};
  std::optional<NamedNumber> node_rank{};
  /// Empty if they do not tell. It may have to ask the resolver or the scheduler.
  std::function<HostAndPort()> find_tracker{};
  std::string tracker_from{};
};

/// The tracker's, where only its host is known.
constexpr int default_port = 29500;

SchedulerDefaults scheduler_defaults();

}  // namespace rallypoint::cli
