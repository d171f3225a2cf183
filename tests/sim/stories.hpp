#pragma once

#include "tests/sim/cluster.hpp"

namespace rallypoint::sim {

inline constexpr int endless = 1'000'000;

inline std::vector<Process*> start_tasks(Cluster& cluster, const std::vector<std::string>& task_ids,
                                         Program program = {}) {
  std::vector<Process*> workers;
  for (const std::string& task_id : task_ids) {
    program.task_id = task_id;
    workers.push_back(&cluster.start(program));
  }
  cluster.advance(1s);
  return workers;
}

}  // namespace rallypoint::sim
