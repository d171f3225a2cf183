#include "common/net/event_loop.hpp"

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/basic_stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>
#include <future>
#include <thread>

#include "common/base/failure.hpp"
#include "common/base/threads.hpp"

namespace rallypoint::detail {

using Executor = asio::io_context::executor_type;
using Clock = std::chrono::steady_clock;
using AsioTimer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

struct EventLoop::State {
  explicit State(Logger log) : log(log) {}

  void run() {
    while (!context.stopped()) {
      try {
        context.run();
      } catch (const std::exception& error) {
        log.error(std::string("in the event loop: ") + error.what());
      }
    }
  }

  Logger log;
  asio::io_context context{1};
  asio::executor_work_guard<Executor> keep_running{context.get_executor()};
  // Makes Asio open its descriptors now, where running out of them can be reported.
  AsioTimer first_user{context};
  std::thread thread;
};

EventLoop::EventLoop(Logger log) try : state_(std::make_shared<State>(log)) {
} catch (const std::system_error& error) {
  raise_system("cannot start an event loop", error.code().value());
}

EventLoop::~EventLoop() { stop(); }

void EventLoop::start() try {
  state_->thread = start_thread([state = state_.get()] { state->run(); });
} catch (const std::system_error& error) {
  raise_system("cannot start a thread", error.code().value());
}

void EventLoop::run_here() { state_->run(); }

void EventLoop::stop() noexcept {
  state_->context.stop();
  if (state_->thread.joinable()) state_->thread.join();
}

void EventLoop::post(Callback callback) { asio::post(state_->context, std::move(callback)); }

void EventLoop::call(const Callback& callback) {
  if (state_->context.get_executor().running_in_this_thread()) return callback();
  const auto task = std::make_shared<std::packaged_task<void()>>(std::cref(callback));
  std::future<void> done = task->get_future();
  post([task] { (*task)(); });
  done.get();
}

std::function<void(EventLoop::Callback)> EventLoop::mailbox() {
  return [weak = std::weak_ptr(state_)](Callback callback) {
    if (const auto state = weak.lock()) asio::post(state->context, std::move(callback));
  };
}

struct Timer::State {
  explicit State(asio::io_context& context) : timer(context) {}
  AsioTimer timer;
  // Asio cannot cancel a wait that has already expired, so each one checks that it is still the newest.
  unsigned newest_wait = 0;
};

Timer::Timer(EventLoop& loop) : state_(std::make_shared<State>(loop.state_->context)) {}
Timer::~Timer() = default;

void Timer::after(Duration delay, EventLoop::Callback callback) {
  state_->timer.expires_after(delay);
  state_->timer.async_wait(
      [weak = std::weak_ptr(state_), wait = ++state_->newest_wait, callback = std::move(callback)](asio::error_code) {
        if (const auto state = weak.lock(); state && state->newest_wait == wait) callback();
      });
}

void Timer::every(Duration period, const EventLoop::Callback& callback) {
  after(period, [this, period, callback] {
    every(period, callback);
    callback();
  });
}

void Timer::cancel() { ++state_->newest_wait; }

struct FdWaiter::State {
  State(asio::io_context& context, int number) : descriptor(context, number) {}

  static void wait(const std::shared_ptr<State>& state, asio::posix::descriptor_base::wait_type event,
                   EventLoop::Callback callback) {
    state->descriptor.async_wait(event,
                                 [weak = std::weak_ptr(state), callback = std::move(callback)](asio::error_code) {
                                   if (!weak.expired()) callback();
                                 });
  }

  asio::posix::basic_stream_descriptor<Executor> descriptor;
};

FdWaiter::FdWaiter(EventLoop& loop, int descriptor)
    : state_(std::make_shared<State>(loop.state_->context, descriptor)) {}
FdWaiter::~FdWaiter() { state_->descriptor.release(); }

void FdWaiter::when_readable(EventLoop::Callback callback) {
  State::wait(state_, asio::posix::descriptor_base::wait_read, std::move(callback));
}

void FdWaiter::when_writable(EventLoop::Callback callback) {
  State::wait(state_, asio::posix::descriptor_base::wait_write, std::move(callback));
}

}  // namespace rallypoint::detail
