#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "worker/group/request_state.hpp"
#include "worker/group/thread_pool.hpp"

namespace rallypoint::detail {

/// The `invalid_argument` for a communicator that is in another call, and that therefore must not be destroyed.
struct InUse : Error {
  explicit InUse(const std::string& message) : Error(ErrorCode::invalid_argument, message) {}
};

/// Lets one group's collectives run one at a time, in the order in which they were started. Whoever *holds* the queue
/// runs them: a blocking caller, a thread that waits for a request, or a pooled thread. Safe from any thread.
class CallQueue final : public ThreadPool::Job, public std::enable_shared_from_this<CallQueue> {
 public:
  /// A collective that was started without its caller.
  class Request : public RequestState {
   public:
    Request(std::shared_ptr<Worker> worker, CallQueue& queue, bool is_urgent)
        : RequestState(std::move(worker)), queue_(queue.shared_from_this()), is_urgent_(is_urgent) {}

   protected:
    virtual void perform(bool may_spin) = 0;

   private:
    friend CallQueue;
    void help() override { queue_->help(*this); }
    void hurry() override { queue_->hurry(*this); }
    void count_waiting_threads(int change) override { queue_->waiting_threads_ += change; }

    std::shared_ptr<CallQueue> queue_;
    bool is_urgent_;
    bool has_begun_ = false;
  };

  /// A blocking caller's hold, once all that was started before has ended. On an idle queue it takes no lock.
  class Turn {
   public:
    explicit Turn(CallQueue& queue) : queue_(queue) {
      if (unsigned idle = 0; !queue.state_.compare_exchange_strong(idle, held, std::memory_order_acquire)) {
        queue.await_turn();
      }
      queue.holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      queue_.holder_.store({}, std::memory_order_relaxed);
      if (unsigned alone = held; !queue_.state_.compare_exchange_strong(alone, 0, std::memory_order_release)) {
        queue_.end_turn();
      }
    }

   private:
    CallQueue& queue_;
  };

  explicit CallQueue(Worker& worker) : worker_(worker) {}

  void push(std::shared_ptr<Request> request);
  /// Holds the queue for `chore`, which must not throw, unless it is in use.
  void run_if_idle(const std::function<void()>& chore);

  /// Whether this thread is in a call, as in one of its callbacks.
  [[nodiscard]] bool is_held_by_this_thread() const { return holder_ == std::this_thread::get_id(); }
  [[nodiscard]] bool has_open_requests() const { return open_requests_ != 0; }
  /// Whether a thread of the program's own is in a blocking call.
  [[nodiscard]] bool has_blocking_call();
  /// Whether the running call keeps no thread of the program's waiting.
  [[nodiscard]] bool is_in_background() const { return is_pooled_ && waiting_threads_ == 0; }

 private:
  using Lock = std::unique_lock<std::mutex>;
  /// A request, or else a blocking caller's place.
  struct Entry {
    std::shared_ptr<Request> request;
    std::thread::id caller;
  };

  // The bits of `state_`. While `queued` is set, it changes only under the lock.
  static constexpr unsigned held = 1;
  static constexpr unsigned queued = 2;

  bool claim() override;
  void run() noexcept override;

  void await_turn();
  bool try_to_take_turn();
  void end_turn();
  void help(Request& request);
  void hurry(Request& request);

  [[nodiscard]] bool is_held() const { return (state_ & held) != 0; }
  [[nodiscard]] bool is_request_next() const { return !entries_.empty() && entries_.front().request; }
  void hold_for_requests();
  void run_next(Lock& lock);
  void release();
  void schedule();

  Worker& worker_;
  std::atomic<unsigned> state_ = 0;
  std::atomic<std::thread::id> holder_{};
  std::atomic<int> waiting_threads_ = 0;
  std::atomic<std::size_t> open_requests_ = 0;
  std::atomic<bool> is_pooled_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Entry> entries_;
  std::size_t urgent_entries_ = 0;
  /// The blocking callers among the entries; and the threads that would run the next request if they could.
  int callers_ = 0;
  int helpers_ = 0;
  /// It is held, but not by a `Turn`.
  bool is_running_requests_ = false;
  /// The pool has it as a job.
  bool is_scheduled_ = false;
};

}  // namespace rallypoint::detail
