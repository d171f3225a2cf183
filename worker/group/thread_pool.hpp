#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <thread>

#include "common/base/failure.hpp"
#include "common/base/time.hpp"

namespace rallypoint::detail {

/// Runs jobs that may block for long, so that none waits for another's end. It has a thread for each job that is
/// running and one to spare, for as long as jobs keep coming. Safe from any thread.
///
/// Waking a thread costs more than a short collective. So one that has just had work looks again a moment later by
/// itself, and only an urgent job wakes it.
class ThreadPool {
 public:
  class Job {
   public:
    virtual ~Job() = default;
    /// False if somebody else has taken the work meanwhile.
    virtual bool claim() { return true; }
    virtual void run() noexcept = 0;
  };

  /// A further thread joins in only once the running jobs have held up the rest for `patience`. Without a thread to be
  /// had, the jobs stay for `wait_until_idle`.
  ThreadPool(Duration patience, std::function<void(const std::string& why)> on_no_thread);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  void submit(std::shared_ptr<Job> job, bool is_urgent);
  /// Makes the jobs that are waiting urgent.
  void hurry();

  // These leave out the job that calls them.
  bool wait_until_idle(Duration limit);
  /// Waits for the jobs and the threads to end.
  void stop() noexcept;
  [[nodiscard]] std::uint64_t jobs_submitted() const;
  [[nodiscard]] bool has_thread(std::thread::id thread) const;

 private:
  struct State;
  /// Threads share it, since the last to end may be the one that destroys the pool.
  std::shared_ptr<State> state_;
};

}  // namespace rallypoint::detail
