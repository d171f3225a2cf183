#include "worker/transport/waiter.hpp"

#include <sched.h>

#include <chrono>
#include <utility>

namespace rallypoint {

Waiter::Waiter(Watch watch) : watch_(std::move(watch)) {}

void Waiter::start_clock() {
  now_ = std::chrono::steady_clock::now();
  if (next_watch_ == Instant{}) next_watch_ = now_ + wait_slice;
}

void Waiter::begin_wait() {
  start_clock();
  watch_if_due();
  yields_left_ = policy_.yields(now_);
}

bool Waiter::try_yield() {
  if (yields_left_ == 0) return false;
  sched_yield();
  const Duration took = look_at_clock();
  policy_.yielded(took, now_);
  yields_left_ = std::min(yields_left_ - 1, policy_.yields(now_));
  return true;
}

Duration Waiter::look_at_clock() {
  const Instant before = std::exchange(now_, std::chrono::steady_clock::now());
  nanoseconds_waiting_.add((now_ - before).count());
  return now_ - before;
}

void Waiter::watch_if_due() {
  if (now_ < next_watch_ && !interrupted_) return;
  interrupted_ = false;
  next_watch_ = now_ + wait_slice;
  watch_();
}

void Waiter::watch_while_moving() {
  bytes_unwatched_ = 0;
  start_clock();
  watch_if_due();
}

}  // namespace rallypoint
