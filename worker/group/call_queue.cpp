#include "worker/group/call_queue.hpp"

#include <algorithm>
#include <utility>

#include "worker/group/worker.hpp"

namespace rallypoint::detail {
namespace {

[[noreturn]] void refuse_call_within_call() {
  throw InUse("this communicator is in another call on this thread; do not use it from that call's callback");
}

}  // namespace

void CallQueue::push(std::shared_ptr<Request> request) {
  if (is_held_by_this_thread()) refuse_call_within_call();
  const Lock lock(mutex_);
  ++open_requests_;
  if (request->is_urgent_) ++urgent_entries_;
  entries_.push_back({std::move(request), {}});
  if ((state_.fetch_or(queued) & held) != 0) return;
  if (helpers_ != 0) changed_.notify_all();
  schedule();
}

// A helper that stops waiting either takes the queue, or calls this.
void CallQueue::schedule() {
  if (!is_request_next() || helpers_ != 0) return;
  if (!std::exchange(is_scheduled_, true))
    return worker_.group_threads.submit(shared_from_this(), urgent_entries_ != 0);
  if (urgent_entries_ != 0) worker_.group_threads.hurry();
}

void CallQueue::hurry(Request& request) {
  const Lock lock(mutex_);
  if (!request.has_begun_ && !std::exchange(request.is_urgent_, true)) ++urgent_entries_;
  if (!is_held()) schedule();
}

void CallQueue::hold_for_requests() {
  state_ |= held;
  is_running_requests_ = true;
  holder_ = std::this_thread::get_id();
}

void CallQueue::run_next(Lock& lock) {
  std::shared_ptr<Request> request = std::move(entries_.front().request);
  entries_.pop_front();
  request->has_begun_ = true;
  if (request->is_urgent_) --urgent_entries_;
  lock.unlock();
  std::exception_ptr error;
  try {
    request->perform(!is_pooled_);
  } catch (...) {
    error = std::current_exception();
  }
  --open_requests_;
  request->end(std::move(error));
  request.reset();
  lock.lock();
  changed_.notify_all();
}

void CallQueue::release() {
  holder_ = std::thread::id();
  is_running_requests_ = false;
  state_ = entries_.empty() ? 0 : queued;
  changed_.notify_all();
  schedule();
}

bool CallQueue::claim() {
  const Lock lock(mutex_);
  is_scheduled_ = false;
  if (!is_request_next() || is_held() || helpers_ != 0) return false;
  hold_for_requests();
  is_pooled_ = true;
  return true;
}

void CallQueue::run() noexcept {
  Lock lock(mutex_);
  // A thread that waits can spin, and so does better.
  do {
    run_next(lock);
  } while (is_request_next() && helpers_ == 0);
  is_pooled_ = false;
  release();
}

void CallQueue::help(Request& request) {
  if (is_held_by_this_thread()) refuse_call_within_call();
  Lock lock(mutex_);
  const auto can_help = [this] { return is_request_next() && !is_held(); };
  ++helpers_;
  changed_.wait_for(lock, wait_slice, [&] { return request.has_ended() || can_help(); });
  --helpers_;
  if (!can_help()) return;
  if (request.has_ended()) return schedule();
  hold_for_requests();
  while (!request.has_ended() && is_request_next()) run_next(lock);
  release();
}

void CallQueue::await_turn() {
  const std::thread::id self = std::this_thread::get_id();
  {
    const Lock lock(mutex_);
    const auto is_ours = [&](const Entry& entry) { return entry.caller == self; };
    if (holder_ == self || (callers_ != 0 && std::ranges::any_of(entries_, is_ours))) refuse_call_within_call();
    entries_.push_back({nullptr, self});
    state_ |= queued;
    ++callers_;
  }
  ++waiting_threads_;
  try {
    worker_.await([this] { return try_to_take_turn(); });
  } catch (...) {
    end_turn();
    throw;
  }
}

bool CallQueue::try_to_take_turn() {
  Lock lock(mutex_);
  const auto is_ours = [this] { return entries_.front().caller == std::this_thread::get_id(); };
  ++helpers_;
  const bool is_free =
      changed_.wait_for(lock, wait_slice, [&] { return !is_held() && (is_request_next() || is_ours()); });
  --helpers_;
  if (!is_free) return false;
  hold_for_requests();
  while (is_request_next()) run_next(lock);
  if (!is_ours()) {
    release();
    return false;
  }
  entries_.pop_front();
  --callers_;
  --waiting_threads_;
  is_running_requests_ = false;
  return true;
}

void CallQueue::end_turn() {
  const Lock lock(mutex_);
  release();
}

void CallQueue::run_if_idle(const std::function<void()>& chore) {
  Lock lock(mutex_);
  if (unsigned idle = 0; !state_.compare_exchange_strong(idle, held)) return;
  hold_for_requests();
  lock.unlock();
  chore();
  lock.lock();
  release();
}

bool CallQueue::has_blocking_call() {
  const Lock lock(mutex_);
  const auto is_the_programs = [this](std::thread::id thread) {
    return thread != std::thread::id() && !worker_.callback_threads.has_thread(thread);
  };
  return (!is_running_requests_ && is_the_programs(holder_)) ||
         (callers_ != 0 && std::ranges::any_of(entries_, is_the_programs, &Entry::caller));
}

}  // namespace rallypoint::detail
