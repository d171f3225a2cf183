#include "worker/group/request_state.hpp"

#include <fmt/format.h>

#include <utility>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "worker/group/worker.hpp"

namespace rallypoint::detail {
namespace {

class CallbackJob final : public ThreadPool::Job {
 public:
  CallbackJob(std::shared_ptr<Worker> worker, RequestState::Callback callback, std::exception_ptr error)
      : worker_(std::move(worker)), callback_(std::move(callback)), error_(std::move(error)) {}

  void run() noexcept override {
    try {
      callback_(error_);
    } catch (...) {
      worker_->fail_after_exception("a request's callback");
    }
  }

 private:
  std::shared_ptr<Worker> worker_;
  RequestState::Callback callback_;
  std::exception_ptr error_;
};

}  // namespace

RequestState::RequestState(std::shared_ptr<Worker> worker) : worker_(std::move(worker)) {
  if (worker_->open_requests++ < limits::open_requests) return;
  --worker_->open_requests;
  reject_argument(fmt::format("{} requests are open, which is the limit; wait for some before starting more",
                              limits::open_requests));
}

RequestState::~RequestState() {
  if (!has_ended()) --worker_->open_requests;
}

void RequestState::end(std::exception_ptr error) noexcept {
  const std::lock_guard lock(mutex_);
  error_ = std::move(error);
  --worker_->open_requests;
  has_ended_.store(true, std::memory_order_release);
  ended_.notify_all();
  for (Callback& callback : std::exchange(callbacks_, {})) dispatch(std::move(callback));
}

void RequestState::dispatch(Callback callback) {
  worker_->callback_threads.submit(std::make_shared<CallbackJob>(worker_, std::move(callback), error_), true);
}

void RequestState::expect_own_process() const {
  if (is_inherited()) reject_argument("this request belongs to the process that this one was forked from");
}

bool RequestState::wait_idly(Duration limit) {
  std::unique_lock lock(mutex_);
  return ended_.wait_for(lock, limit, [this] { return has_ended(); });
}

bool RequestState::wait(Duration limit) {
  if (!has_ended()) {
    expect_own_process();
    count_waiting_threads(+1);
    const auto stop_counting = [](RequestState* self) { self->count_waiting_threads(-1); };
    const std::unique_ptr<RequestState, decltype(stop_counting)> until_return(this);
    if (limit == forever) {
      worker_->await([this] { return help(), has_ended(); });
    } else {
      hurry();
      Countdown countdown(limit);
      worker_->await([&] {
        // After a failure it soon ends, and an interruption must wait for that. There may be no other thread to end it.
        if (worker_->failure()) return help(), has_ended();
        const Duration left = limit - countdown.waited();
        return wait_idly(std::clamp<Duration>(left, {}, wait_slice)) || (left <= wait_slice && !worker_->failure());
      });
    }
  }
  if (!has_ended()) return false;
  if (error_) std::rethrow_exception(error_);
  return true;
}

bool RequestState::poll() {
  if (has_ended()) return true;
  expect_own_process();
  const Uncancellable uncancellable;
  worker_->failure() ? help() : advance();
  return has_ended();
}

void RequestState::add_callback(Callback callback, bool may_call) {
  expect_own_process();
  if (may_call) note_sequel();
  {
    const std::lock_guard lock(mutex_);
    if (has_ended()) return dispatch(std::move(callback));
    callbacks_.push_back(std::move(callback));
  }
  hurry();
}

void RequestState::abandon() noexcept {
  if (has_ended()) return;
  if (std::uncaught_exceptions() > exceptions_at_start_ && !worker_->failure()) {
    worker_->abort("an exception left the scope of a request that had not ended");
  }
  try {
    wait(forever);
  } catch (...) {
    // Its own error is the job's, so the next call raises it. If it could not be waited for, it must never run.
    if (!has_ended())
      worker_->abort("a request was dropped in a callback of its own group's call, where it cannot end");
  }
}

}  // namespace rallypoint::detail
