#pragma once

#include <doctest/doctest.h>

#include "tests/sim/cluster.hpp"

namespace rallypoint::detail::sim {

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

inline void expect_verdict(const Cluster& cluster, ErrorCode code, std::string_view words) {
  REQUIRE_MESSAGE((cluster.verdict && *cluster.verdict), cluster.transcript);
  const Failure cause = cluster.verdict.value().value();
  CHECK(cause.code == code);
  CHECK_MESSAGE(cause.message.find(words) != std::string::npos, cause.message);
}

inline void expect_success(const Cluster& cluster) {
  CHECK_MESSAGE((cluster.verdict && !*cluster.verdict), cluster.transcript);
  CHECK(cluster.violations.empty());
}

}  // namespace rallypoint::detail::sim
