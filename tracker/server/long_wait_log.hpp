#pragma once

#include <functional>
#include <string>

#include "common/base/logger.hpp"
#include "common/net/event_loop.hpp"
#include "tracker/core/job_status.hpp"
#include "tracker/settings/tracker_config.hpp"

namespace rallypoint::detail {

/// Logs whom a job has long been waiting for, and how to look at it. The pauses between reminders double.
class LongWaitLog {
 public:
  LongWaitLog(EventLoop& loop, const TrackerConfig& config, std::function<JobStatus()> status, std::string status_url);

 private:
  void look();
  [[nodiscard]] bool is_due(const JobStatus& status);

  Logger log_;
  std::function<JobStatus()> status_;
  std::string status_url_;
  int generation_ = 0;
  int attempt_ = 0;
  /// In a row, at which the group was still forming.
  unsigned looks_ = 0;
  /// It is never reset, so a job whose ranks wait for an evaluation in every epoch is reminded once.
  Duration long_call_;
  bool has_shown_different_calls_ = false;
  Timer timer_;
};

}  // namespace rallypoint::detail
