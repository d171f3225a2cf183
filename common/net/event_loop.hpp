#pragma once

#include <functional>
#include <memory>

#include "common/base/logger.hpp"
#include "common/base/time.hpp"

namespace rallypoint::detail {

/// An Asio loop on a thread of its own, which takes no signals. It only waits; socket.hpp says why.
///
/// Timers and FdWaiters are used on that thread, or before `start` or after `stop`. Destroying one cancels its
/// callback.
class EventLoop {
 public:
  using Callback = std::function<void()>;

  explicit EventLoop(Logger log);
  ~EventLoop();

  void start();
  /// Runs on the calling thread instead, until a callback calls `stop`.
  void run_here();
  /// Waits for the thread to end. Callbacks that are still pending never run.
  void stop() noexcept;

  /// Safe from any thread.
  void post(Callback callback);
  /// From another thread, while the loop runs: waits for `callback`, and passes its exception on.
  void call(const Callback& callback);
  /// A `post` that may outlive the loop, and then does nothing.
  [[nodiscard]] std::function<void(Callback)> mailbox();

 private:
  friend class Timer;
  friend class FdWaiter;
  struct State;
  std::shared_ptr<State> state_;
};

class Timer {
 public:
  explicit Timer(EventLoop& loop);
  ~Timer();

  /// Replaces the pending callback, if there is one.
  void after(Duration delay, EventLoop::Callback callback);
  /// The same, but over and over.
  void every(Duration period, const EventLoop::Callback& callback);
  void cancel();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Waits on a descriptor that it does not own, and must not outlive. Each callback runs once.
class FdWaiter {
 public:
  FdWaiter(EventLoop& loop, int descriptor);
  ~FdWaiter();

  void when_readable(EventLoop::Callback callback);
  void when_writable(EventLoop::Callback callback);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace rallypoint::detail
