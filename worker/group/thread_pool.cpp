#include "worker/group/thread_pool.hpp"

#include <condition_variable>
#include <list>
#include <mutex>
#include <set>
#include <system_error>
#include <utility>

#include "common/base/threads.hpp"
#include "worker/backend/calling_thread.hpp"

namespace rallypoint::detail {
namespace {

constexpr std::chrono::microseconds linger_time{250};
constexpr std::chrono::milliseconds idle_time{500};

thread_local const void* this_threads_pool = nullptr;

}  // namespace

struct ThreadPool::State : std::enable_shared_from_this<State> {
  using Lock = std::unique_lock<std::mutex>;

  Duration patience{};
  std::function<void(const std::string&)> on_no_thread;

  std::mutex mutex;
  std::condition_variable has_work;
  std::condition_variable has_ended;
  std::list<std::shared_ptr<Job>> jobs;
  std::uint64_t submitted = 0;
  int threads = 0;
  std::set<std::thread::id> thread_ids;
  /// Jobs that have been taken and have not ended, and those of them that are running.
  int taken = 0;
  int busy = 0;
  /// Idle threads that will look again soon without being woken.
  int lingering = 0;
  Instant last_start{};
  bool is_stopping = false;

  [[nodiscard]] int own_threads() const { return this_threads_pool == this ? 1 : 0; }

  /// Sees to it that some thread will take the next job.
  void staff(Lock& lock, bool is_urgent) {
    if (jobs.empty()) return;
    if (threads > busy) {
      if (is_urgent || lingering == 0) has_work.notify_one();
      return;
    }
    try {
      start_thread([self = shared_from_this()] { self->work(); }).detach();
      ++threads;
    } catch (const std::system_error& error) {
      lock.unlock();
      on_no_thread(error.code().message());
      lock.lock();
    }
  }

  /// Returns whether there was anything to do.
  bool run_next(Lock& lock) {
    std::shared_ptr<Job> job = std::move(jobs.front());
    jobs.pop_front();
    ++taken;
    lock.unlock();
    const bool is_ours = job->claim();
    if (is_ours) {
      lock.lock();
      ++busy;
      if (patience != Duration{}) last_start = std::chrono::steady_clock::now();
      staff(lock, patience == Duration{});
      lock.unlock();
      job->run();
    }
    job.reset();
    lock.lock();
    --taken;
    if (is_ours) --busy;
    has_ended.notify_all();
    return is_ours;
  }

  void work() {
    is_library_thread = true;
    this_threads_pool = this;
    Lock lock(mutex);
    thread_ids.insert(std::this_thread::get_id());
    for (bool has_just_run = false, has_seen_work = false;;) {
      const bool is_due = busy == 0 || has_just_run || std::chrono::steady_clock::now() - last_start >= patience;
      if (!jobs.empty() && is_due) {
        has_just_run = run_next(lock);
        has_seen_work = true;
        continue;
      }
      has_just_run = false;
      if (jobs.empty() && (is_stopping || threads > busy + 1)) break;
      if (std::exchange(has_seen_work, false) || !jobs.empty()) {
        ++lingering;
        has_work.wait_for(lock, jobs.empty() ? linger_time : patience);
        --lingering;
      } else if (has_work.wait_for(lock, idle_time) == std::cv_status::timeout && jobs.empty()) {
        break;
      }
    }
    thread_ids.erase(std::this_thread::get_id());
    --threads;
    has_ended.notify_all();
  }
};

ThreadPool::ThreadPool(Duration patience, std::function<void(const std::string&)> on_no_thread)
    : state_(std::make_shared<State>()) {
  state_->patience = patience;
  state_->on_no_thread = std::move(on_no_thread);
}

void ThreadPool::submit(std::shared_ptr<Job> job, bool is_urgent) {
  State::Lock lock(state_->mutex);
  state_->jobs.push_back(std::move(job));
  ++state_->submitted;
  state_->staff(lock, is_urgent);
}

void ThreadPool::hurry() {
  State::Lock lock(state_->mutex);
  state_->staff(lock, true);
}

bool ThreadPool::wait_until_idle(Duration limit) {
  State& pool = *state_;
  State::Lock lock(pool.mutex);
  while (pool.threads == pool.own_threads() && !pool.jobs.empty()) pool.run_next(lock);
  return pool.has_ended.wait_for(lock, limit, [&] { return pool.jobs.empty() && pool.taken == pool.own_threads(); });
}

void ThreadPool::stop() noexcept {
  State& pool = *state_;
  while (!wait_until_idle(wait_slice)) hurry();
  State::Lock lock(pool.mutex);
  pool.is_stopping = true;
  pool.has_work.notify_all();
  pool.has_ended.wait(lock, [&] { return pool.threads == pool.own_threads(); });
}

bool ThreadPool::has_thread(std::thread::id thread) const {
  const std::lock_guard lock(state_->mutex);
  return state_->thread_ids.contains(thread);
}

std::uint64_t ThreadPool::jobs_submitted() const {
  const std::lock_guard lock(state_->mutex);
  return state_->submitted;
}

}  // namespace rallypoint::detail
