#include "supervisor.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "console.hpp"

namespace rallypoint::cli {
namespace {

using namespace std::chrono_literals;

/// A worker that lived this long is not in a crash loop, so its next restart is a first one again.
constexpr Seconds stable_life = 10s;
/// One slow answer from node 0 must not cost a worker its restart.
constexpr int status_tries = 3;

Seconds back_off(int streak) { return streak == 0 ? 0s : std::min<Seconds>(50ms * std::exp2(streak), 5s); }

const WorkerView* find_worker(const JobView& job, int task) {
  const auto found = std::ranges::find(job.workers, std::to_string(task), &WorkerView::task_id);
  return found == job.workers.end() ? nullptr : &*found;
}

/// Whether it was a member of the last group, and ended its part by its own choice.
bool has_left(const JobView& job, int task) {
  const WorkerView* const worker = find_worker(job, task);
  return worker != nullptr && worker->rank && worker->state == "left";
}

}  // namespace

Supervisor::Supervisor(const Plan& plan, Start start, Job& job, Children& children, Events& events)
    : plan_(plan),
      start_(std::move(start)),
      job_(job),
      children_(children),
      events_(events),
      shutdown_(children, plan.grace) {
  for (int i = 0; i < plan.tasks; ++i) tasks_.push_back({.number = plan.first_task + i, .start_at = Clock::now()});
}

Supervisor::Outcome Supervisor::run() {
  for (start_due_tasks(); !finished(); start_due_tasks()) {
    if (const auto signal = events_.wait(next_deadline())) shutdown_.on_signal(*signal);
    for (const auto& [pid, exit] : children_.reap()) on_exit(*std::ranges::find(tasks_, pid, &Task::pid), exit);
    if (const auto news = job_.take_news()) on_news(*news);
    shutdown_.advance();
  }
  if (!verdict_ && !deaths_.empty()) {
    if (const auto status = job_.status()) on_news(*status);
  }
  return outcome();
}

void Supervisor::start_due_tasks() {
  for (Task& task : tasks_) {
    if (task.start_at && (shutdown_.begun() || verdict_)) {
      task.start_at.reset();
      if (task.streak > 0) give_up(task);
    }
    if (!has_passed(task.start_at)) continue;
    task.start_at.reset();
    task.started = Clock::now();
    try {
      task.pid = start_(task.number);
    } catch (const std::system_error& error) {
      // Another try would fare no better, and neither would the other tasks.
      task.last_exit = exit_of_failed_start(error);
      deaths_.push_back({task.number, task.last_exit});
      give_up(task);
      if (task.streak == 0) shutdown_.begin();
    }
  }
}

void Supervisor::on_exit(Task& task, const Exit& exit) {
  task.pid = 0;
  task.last_exit = exit;
  if (task.dismissed) return;
  const bool was_forced = shutdown_.forced();
  const bool is_replaced = exit.status != 0 && may_restart(task);
  if (exit.status != 0 && !was_forced) deaths_.push_back({task.number, exit, is_replaced});
  if (is_replaced) {
    schedule_restart(task);
    return;
  }
  give_up(task);
  if (exit.status == 0 || shutdown_.begun()) return;
  if (plan_.recovers) {
    say(fmt::format("worker {} {}, and is not restarted", task.number, exit.how));
  } else {
    shutdown_.begin();
  }
}

bool Supervisor::may_restart(const Task& task) {
  if (shutdown_.begun() || verdict_ || restarts_ >= plan_.max_restarts) return false;
  // The other nodes draw on the same allowance, and `aborted` and `mismatch` have ended the job by now.
  std::optional<JobView> status;
  for (int tries = tracker_is_silent_ ? 1 : status_tries; !status && tries > 0; --tries) status = job_.status();
  tracker_is_silent_ = !status;
  if (!status) return false;
  if (status->ended()) on_news(*status);
  return !status->ended() && status->restarts < plan_.max_restarts && !has_left(*status, task.number);
}

void Supervisor::schedule_restart(Task& task) {
  if (Clock::now() - task.started >= stable_life) task.streak = 0;
  const Seconds delay = back_off(task.streak++);
  task.start_at = after(delay);
  say(fmt::format("worker {} {}; restarting it{} (restart {} of {})", task.number, task.last_exit.how,
                  delay > 0s ? fmt::format(" in {:.1f} s", delay.count()) : "", ++restarts_, plan_.max_restarts));
}

void Supervisor::give_up(Task& task) {
  // The scheduler that is ending this node may start it again, and then the group should wait.
  if (plan_.recovers && !plan_.awaits_verdict && shutdown_.interruption() == SIGTERM) return;
  if (!verdict_) job_.report_exit(std::to_string(task.number), task.last_exit.how);
}

void Supervisor::on_news(const JobView& news) {
  if (verdict_) return;
  if (news.ended()) verdict_ = news;
  if (news.failed()) {
    shutdown_.begin();
  } else if (plan_.recovers && news.succeeded()) {
    dismiss_outsiders(news);
  } else if (plan_.recovers) {
    kill_lost_workers(news);
  }
}

void Supervisor::kill_lost_workers(const JobView& news) {
  for (const Task& task : tasks_) {
    const WorkerView* const worker = task.pid == 0 ? nullptr : find_worker(news, task.number);
    // The pid tells a frozen worker from its replacement, which is listed as lost too until it has joined.
    if (worker != nullptr && worker->state == "lost" && worker->pid > 0 && getpgid(*worker->pid) == task.pid) {
      children_.signal(task.pid, SIGKILL);
    }
  }
}

void Supervisor::dismiss_outsiders(const JobView& news) {
  for (Task& task : tasks_) {
    const WorkerView* const worker = find_worker(news, task.number);
    if (task.pid != 0 && (worker == nullptr || worker->state == "lost" || worker->state == "joined")) {
      task.dismissed = true;
      children_.signal(task.pid, SIGKILL);
    }
  }
}

bool Supervisor::finished() const {
  if (std::ranges::any_of(tasks_, [](const Task& task) { return task.pid != 0 || task.start_at; })) return false;
  return verdict_ || shutdown_.begun() || !plan_.awaits_verdict;
}

Deadline Supervisor::next_deadline() const {
  Deadline next = shutdown_.next_step();
  for (const Task& task : tasks_) next = earlier(next, task.start_at);
  return next;
}

bool Supervisor::is_forgiven(int task) const {
  return plan_.recovers && verdict_ && verdict_->succeeded() && (verdict_->committed || !has_left(*verdict_, task));
}

const Supervisor::Death* Supervisor::first_death() const {
  if (deaths_.empty()) return nullptr;
  if (verdict_ && verdict_->succeeded()) {
    const auto death = std::ranges::find_if(
        deaths_, [this](const Death& each) { return !each.was_replaced && !is_forgiven(each.task); });
    return death == deaths_.end() ? nullptr : &*death;
  }
  if (!verdict_ || verdict_->culprit.empty() || restarts_ > 0) return &deaths_.front();
  // The others may hear of a failure, and exit, before the worker that caused it has.
  const auto culprit = std::ranges::find_if(
      deaths_, [this](const Death& death) { return std::to_string(death.task) == verdict_->culprit; });
  return culprit == deaths_.end() ? nullptr : &*culprit;
}

Supervisor::Outcome Supervisor::outcome() const {
  const bool succeeded = verdict_ && verdict_->succeeded();
  const bool failed = verdict_ && verdict_->failed();
  const bool all_clean = std::ranges::all_of(tasks_, [](const Task& task) { return task.last_exit.status == 0; });
  if (const auto signal = shutdown_.interruption(); signal && !(succeeded && all_clean)) {
    return {128 + *signal, {"ended by " + signal_name(*signal)}, /*interrupted=*/true};
  }
  const auto is_fine = [this](const Task& task) { return task.last_exit.status == 0 || is_forgiven(task.number); };
  if (!failed && std::ranges::all_of(tasks_, is_fine)) return {};

  Outcome result{exit_job_failed, {}};
  if (failed) result.report.push_back("the job failed: " + verdict_->failure);
  if (const Death* const death = first_death()) {
    result.status = death->exit.status;
    result.report.push_back(fmt::format("worker {} failed first: it {}", death->task, death->exit.how));
  }
  return result;
}

}  // namespace rallypoint::cli
