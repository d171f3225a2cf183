#include "worker/transport/waiter.hpp"

#include <sched.h>

#include <chrono>
#include <utility>

namespace rallypoint::detail {

Waiter::Waiter(ProgressCheck check_progress) : check_progress_(std::move(check_progress)) {}

void Waiter::start_clock() {
  const Instant before = std::exchange(now_, std::chrono::steady_clock::now());
  if (next_check_ == Instant{}) {
    next_check_ = now_ + wait_slice;
  } else {
    nanoseconds_working_.add((now_ - before).count());
  }
}

void Waiter::begin_wait() {
  start_clock();
  check_if_due();
  yields_left_ = may_spin_ ? policy_.yields(now_) : 0;
}

bool Waiter::try_yield() {
  if (yields_left_ == 0) return false;
  sched_yield();
  const Duration took = count_time_waiting();
  policy_.yielded(took, now_);
  yields_left_ = std::min(yields_left_ - 1, policy_.yields(now_));
  return true;
}

Duration Waiter::count_time_waiting() {
  const Instant before = std::exchange(now_, std::chrono::steady_clock::now());
  nanoseconds_waiting_.add((now_ - before).count());
  return now_ - before;
}

void Waiter::check_if_due() {
  if (now_ < next_check_ && !interrupted_) return;
  interrupted_ = false;
  next_check_ = now_ + wait_slice;
  check_progress_();
}

void Waiter::check_while_moving() {
  bytes_unchecked_ = 0;
  start_clock();
  check_if_due();
}

}  // namespace rallypoint::detail
