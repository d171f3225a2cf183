#include "worker/backend/call_log.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

namespace rallypoint {

void CallLog::enter(Call& call) {
  const std::lock_guard guard(lock_);
  call.number = entered_ + 1;
  recent_[entered_++ % recent_.size()] = call;
  in_call_.store(true, std::memory_order_relaxed);
}

void CallLog::start_generation() {
  const std::lock_guard guard(lock_);
  in_earlier_generations_ += std::exchange(entered_, 0);
  in_call_ = false;
}

Activity CallLog::activity() const {
  Activity activity{.device_calls_enqueued = device_calls_enqueued, .device_calls_completed = device_calls_completed};
  const std::lock_guard guard(lock_);
  for (std::uint64_t index = entered_ - std::min<std::uint64_t>(entered_, recent_.size()); index < entered_; ++index) {
    activity.recent.push_back(recent_[index % recent_.size()]);
  }
  activity.in_call = in_call_;
  return activity;
}

std::uint64_t CallLog::total_calls() const {
  const std::lock_guard guard(lock_);
  return in_earlier_generations_ + entered_;
}

}  // namespace rallypoint
