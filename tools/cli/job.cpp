#include "job.hpp"

#include <fmt/format.h>

#include "console.hpp"
#include "json.hpp"

namespace rallypoint::cli {

using namespace std::chrono_literals;

Job::Job(Tracker& tracker, const TrackerSettings& settings, int workers, Events& events)
    : events_(events), own_tracker_(&tracker) {
  if (workers > 0 && settings.protocol != "federated") {
    line_.emplace(tracker, workers, [this](const News& news) { post(news); });
  }
  thread_ = std::jthread([this, limit = join_timeout_of(settings)] { await_verdict(limit); });
}

Job::Job(const RemoteTracker& tracker, int workers, Events& events) : events_(events) {
  // Signals wait meanwhile, so the caller tries again instead of waiting long.
  line_.emplace(tracker, workers, [this](const News& news) { post(news); }, 5s);
}

Job::~Job() {
  if (own_tracker_ != nullptr) own_tracker_->stop("the launcher ended");
}

std::vector<News> Job::take_news() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(news_, {});
}

Environment Job::worker_env(const std::string& task_id) const {
  return line_ ? line_->worker_env(task_id) : Environment{{"RALLYPOINT_TASK_ID", task_id}};
}

std::vector<pid_t> Job::joined_processes(const std::string& task_id) const {
  return line_ ? line_->joined_processes(task_id) : std::vector<pid_t>{};
}

void Job::report_exit(const std::string& task_id, Launcher::Ending ending, const std::string& how) {
  if (line_) return line_->report_exit(task_id, ending, how);
  own_tracker_->report_exit(task_id, how);
  post({.kind = News::Kind::settled, .task_id = task_id});
}

void Job::post(const News& news) {
  const std::scoped_lock lock(mutex_);
  news_.push_back(news);
  events_.wake();
}

void Job::await_verdict(Seconds join_timeout) try {
  // The tracker's own limit runs from the first arrival, and so never ends a job that nobody joins.
  if (join_timeout > 0s && !own_tracker_->wait(join_timeout)) {
    const JobView job = parse_status(own_tracker_->status());
    if (job.workers.empty() && job.generation == 0) {
      own_tracker_->stop(
          fmt::format("0 of {} workers joined within join_timeout ({:g} s)", job.expected, join_timeout.count()));
    }
  }
  own_tracker_->wait();
  // Only the line's verdict says which members may still be running.
  if (!line_) post({.kind = News::Kind::succeeded});
} catch (const Error& cause) {
  post({.kind = News::Kind::failed, .cause = cause});
}

std::string describe_failure(const Error& cause) { return "the job failed: " + harmless_lines(cause.what()); }

Seconds join_timeout_of(const TrackerSettings& settings) { return settings.join_timeout.value_or(1800s); }

Seconds silence_limit_of(const TrackerSettings& settings) {
  const Seconds limit = settings.heartbeat_timeout.value_or(0s);
  return limit > 0s ? limit : 30s;
}

}  // namespace rallypoint::cli
