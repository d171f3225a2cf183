#pragma once

#include <rallypoint/tracker.hpp>

#include <memory>
#include <optional>
#include <string>

#include "json.hpp"
#include "posix.hpp"

namespace rallypoint::cli {

/// A launcher's side of its job's tracker, whether that is in this process or on another node. A thread follows the
/// job and wakes the launcher when there is news.
class Job {
 public:
  virtual ~Job() = default;

  /// The status that was fetched last, if it has not been taken yet.
  virtual std::optional<JobView> take_news() = 0;
  /// The status now, or nothing if the tracker does not answer.
  virtual std::optional<JobView> status() = 0;
  /// This task has ended, and no replacement will come.
  virtual void report_exit(const std::string& task_id, const std::string& how) = 0;
};

/// `tracker` must outlive the result, which stops it in the end. The news is the job's end and, if `follow_closely`,
/// its status several times a second.
std::unique_ptr<Job> follow_own_tracker(Tracker& tracker, const TrackerSettings& settings, bool follow_closely,
                                        Events& events);
std::unique_ptr<Job> follow_remote_tracker(const RemoteTracker& tracker, Seconds period, Events& events);

/// Zero means no limit.
Seconds join_timeout_of(const TrackerSettings& settings);

}  // namespace rallypoint::cli
