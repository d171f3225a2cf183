#pragma once

#include <optional>
#include <string>

#include "common/base/connection_id.hpp"
#include "common/protocol/messages.hpp"
#include "tracker/core/job_status.hpp"

namespace rallypoint {

/// A task's place in the job. It outlasts the process that holds it.
struct Member {
  wire::Join join{};
  /// 0 for none.
  ConnectionId connection = 0;
  WorkerState state = WorkerState::joined;
  /// In the newest generation, if it was in it.
  std::optional<int> rank{};
  std::optional<int> local_rank{};
  /// The host that this task first came from, which `sort_by=host` goes on using so that a replacement keeps its rank.
  std::string home{};
  int restarts = 0;
  /// Whether the group should wait for a replacement, once this one is lost.
  bool worth_waiting_for = true;

  Instant last_heard{};
  Activity activity{};
  Instant activity_time{};
  Instant call_start{};
  bool stalled = false;

  [[nodiscard]] Who who() const { return {rank, join.task_id, join.host}; }
  [[nodiscard]] bool is_present() const { return state != WorkerState::lost && state != WorkerState::left; }
};

}  // namespace rallypoint
