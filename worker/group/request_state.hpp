#pragma once

#include <rallypoint/types.hpp>

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "common/base/descriptor.hpp"
#include "common/base/time.hpp"

namespace rallypoint::detail {

class Worker;  // NOLINT(cppcoreguidelines-virtual-class-destructor): see there.

/// What a `Request` stands for: a call's outcome, and those who want to hear of it.
class RequestState {
 public:
  using Callback = std::function<void(std::exception_ptr)>;

  /// Throws `invalid_argument` if too many are open.
  explicit RequestState(std::shared_ptr<Worker> worker);
  RequestState(const RequestState&) = delete;
  RequestState& operator=(const RequestState&) = delete;
  virtual ~RequestState();

  [[nodiscard]] bool has_ended() const { return has_ended_.load(std::memory_order_acquire); }
  /// Once the library has let go of the buffers. Null stands for success.
  void end(std::exception_ptr error) noexcept;

  /// Throws the call's error. `forever` lends the calling thread to the call.
  bool wait(Duration limit);
  /// `has_ended`, after doing what takes no waiting.
  bool poll();
  void add_callback(Callback callback, bool may_call);
  /// For the `Request`'s destructor.
  void abandon() noexcept;
  [[nodiscard]] bool is_inherited() const { return fork_guard_.inherited(); }

  // What the blocking call would have given.
  int source = 0;
  std::vector<std::size_t> sizes;
  Bytes bytes;

 protected:
  /// Works towards the end, or waits for it, for about one `wait_slice`; or for longer while it runs a collective.
  virtual void help() = 0;
  /// Has the library's threads make haste.
  virtual void hurry() = 0;
  virtual void advance() {}
  /// A callback may make calls.
  virtual void note_sequel() {}
  /// So that the tracker knows whether the call holds up this rank.
  virtual void count_waiting_threads(int change) = 0;

  [[nodiscard]] Worker& worker() const { return *worker_; }

 private:
  void expect_own_process() const;
  bool wait_idly(Duration limit);
  void dispatch(Callback callback);

  std::shared_ptr<Worker> worker_;
  ForkGuard fork_guard_;
  const int exceptions_at_start_ = std::uncaught_exceptions();
  std::atomic<bool> has_ended_ = false;
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::vector<Callback> callbacks_;
};

}  // namespace rallypoint::detail
