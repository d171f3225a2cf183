#include "job.hpp"

#include <fmt/core.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace rallypoint::cli {
namespace {

using namespace std::chrono_literals;

/// Carries the newest status from the following thread to the launcher.
class Mailbox {
 public:
  explicit Mailbox(Events& events) : events_(events) {}

  void post(JobView news) {
    const std::scoped_lock lock(mutex_);
    news_ = std::move(news);
    events_.wake();
  }

  std::optional<JobView> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(news_, std::nullopt);
  }

 private:
  Events& events_;
  std::mutex mutex_;
  std::optional<JobView> news_;
};

class OwnJob final : public Job {
 public:
  OwnJob(Tracker& tracker, Seconds join_timeout, bool follow_closely, Events& events)
      : tracker_(tracker), mailbox_(events), thread_([=, this] { follow(join_timeout, follow_closely); }) {}

  ~OwnJob() override { tracker_.stop("the launcher ended"); }

  std::optional<JobView> take_news() override { return mailbox_.take(); }
  std::optional<JobView> status() override { return current(); }
  void report_exit(const std::string& task_id, const std::string& how) override { tracker_.report_exit(task_id, how); }

 private:
  [[nodiscard]] JobView current() const { return parse_status(tracker_.status()); }

  [[nodiscard]] bool ends_within(Seconds limit) const try { return tracker_.wait(limit); } catch (const Error&) {
    return true;
  }

  void follow(Seconds join_timeout, bool closely) {
    // The tracker's own limit runs from the first arrival, and so never ends a job that nobody joins.
    Deadline first_arrival = join_timeout > 0s ? Deadline(after(join_timeout)) : std::nullopt;
    while (!ends_within(200ms)) {
      if (!closely && !first_arrival) continue;
      JobView job = current();
      if (!job.workers.empty() || job.generation > 0) first_arrival.reset();
      if (has_passed(first_arrival)) {
        tracker_.stop(
            fmt::format("0 of {} workers joined within join_timeout ({:g} s)", job.expected, join_timeout.count()));
      } else if (closely) {
        mailbox_.post(std::move(job));
      }
    }
    mailbox_.post(current());
  }

  Tracker& tracker_;
  Mailbox mailbox_;
  std::jthread thread_;
};

class RemoteJob final : public Job {
 public:
  RemoteJob(RemoteTracker tracker, Seconds period, Events& events)
      : tracker_(std::move(tracker)),
        mailbox_(events),
        thread_([this, period](const std::stop_token& stop) { follow(period, stop); }) {}

  std::optional<JobView> take_news() override { return mailbox_.take(); }

  std::optional<JobView> status() override try {
    return parse_status(tracker_.status(answer_limit));
  } catch (const std::exception&) {
    return {};  // The workers go on without their tracker, so we do too.
  }

  void report_exit(const std::string& task_id, const std::string& how) override {
    if (!reachable_) return;
    try {
      tracker_.report_exit(task_id, how, answer_limit);
    } catch (const Error&) {
      reachable_ = false;  // Usually the job is over. Waiting again for each worker would only delay our own end.
    }
  }

 private:
  static constexpr Seconds answer_limit = 2s;

  void follow(Seconds period, const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any pause;
    while (!pause.wait_until(lock, stop, after(period), [&stop] { return stop.stop_requested(); })) {
      const auto job = status();
      if (!job) continue;
      reachable_ = true;
      mailbox_.post(*job);
      if (job->ended()) return;
    }
  }

  RemoteTracker tracker_;
  std::atomic<bool> reachable_ = true;
  Mailbox mailbox_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Job> follow_own_tracker(Tracker& tracker, const TrackerSettings& settings, bool follow_closely,
                                        Events& events) {
  return std::make_unique<OwnJob>(tracker, join_timeout_of(settings), follow_closely, events);
}

std::unique_ptr<Job> follow_remote_tracker(const RemoteTracker& tracker, Seconds period, Events& events) {
  return std::make_unique<RemoteJob>(tracker, period, events);
}

Seconds join_timeout_of(const TrackerSettings& settings) { return settings.join_timeout.value_or(1800s); }

}  // namespace rallypoint::cli
