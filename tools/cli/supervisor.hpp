#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "children.hpp"
#include "job.hpp"
#include "shutdown.hpp"

namespace rallypoint::cli {

/// Runs one node's workers to their end: starts them, replaces those that die, and ends the rest when the job fails.
class Supervisor {
 public:
  struct Plan {
    int first_task = 0;
    int tasks = 0;
    int max_restarts = 0;
    /// Whether the job can outlive a worker, by replacing it or by shrinking.
    bool recovers = false;
    /// The node that hosts the tracker stays until the job has ended.
    bool awaits_verdict = false;
    Seconds grace{};
  };

  struct Outcome {
    int status = 0;
    /// What went wrong, for the end of the output.
    std::vector<std::string> report{};
    bool interrupted = false;
  };

  /// Starts the process of a task, or throws `std::system_error`.
  using Start = std::function<pid_t(int task)>;

  Supervisor(const Plan& plan, Start start, Job& job, Children& children, Events& events);

  Outcome run();

 private:
  struct Task {
    int number = 0;
    /// 0 unless it is running.
    pid_t pid = 0;
    /// When it is to be started, if it is.
    Deadline start_at{};
    Clock::time_point started{};
    /// Deaths in a row, each soon after its start.
    int streak = 0;
    Exit last_exit{};
    /// Ended by us because the job had succeeded without it.
    bool dismissed = false;
  };

  struct Death {
    int task = 0;
    Exit exit;
    bool was_replaced = false;
  };

  void start_due_tasks();
  void on_exit(Task& task, const Exit& exit);
  bool may_restart(const Task& task);
  void schedule_restart(Task& task);
  void give_up(Task& task);
  void on_news(const JobView& news);
  void kill_lost_workers(const JobView& news);
  void dismiss_outsiders(const JobView& news);
  [[nodiscard]] bool finished() const;
  [[nodiscard]] Deadline next_deadline() const;
  [[nodiscard]] bool is_forgiven(int task) const;
  [[nodiscard]] const Death* first_death() const;
  [[nodiscard]] Outcome outcome() const;

  Plan plan_;
  Start start_;
  Job& job_;
  Children& children_;
  Events& events_;
  Shutdown shutdown_;
  std::vector<Task> tasks_;
  int restarts_ = 0;
  bool tracker_is_silent_ = false;
  /// Unclean exits that were not our doing, in the order seen.
  std::vector<Death> deaths_;
  std::optional<JobView> verdict_;
};

}  // namespace rallypoint::cli
