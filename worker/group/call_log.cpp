#include "worker/group/call_log.hpp"

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

namespace rallypoint::detail {
namespace {

// The call at which ranks parted is the oldest incomplete one, or a little before: the root of a broadcast completes
// up to eight calls into NCCL's buffers with no receiver.
constexpr std::uint64_t complete_device_calls_kept = 12;
constexpr std::size_t device_calls_reported = complete_device_calls_kept + 4;

}  // namespace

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
  on_device_.clear();
  staged_ahead_.clear();
  device_entered_earlier_ += std::exchange(device_entered_, 0);
  device_completed_earlier_ += std::exchange(device_completed_, 0);
}

std::uint64_t CallLog::enter_on_device(const Call& call, std::uint64_t history) {
  DeviceEntry entry{call, history};
  const std::lock_guard guard(lock_);
  entry.call.number = ++device_entered_;
  on_device_.push_back(std::move(entry));
  while (on_device_.front().call.number + complete_device_calls_kept <= device_completed_) on_device_.pop_front();
  return device_entered_;
}

void CallLog::complete_on_device(std::uint64_t calls) {
  const std::lock_guard guard(lock_);
  for (; calls != 0; --calls) {
    ++device_completed_;
    count_staged_calls();
  }
}

void CallLog::complete_staged() {
  const std::lock_guard guard(lock_);
  staged_ahead_.push_back(device_entered_);
  count_staged_calls();
}

void CallLog::count_staged_calls() {
  for (; !staged_ahead_.empty() && staged_ahead_.front() == device_completed_ + 1; ++device_completed_) {
    staged_ahead_.pop_front();
  }
}

void CallLog::forget_device_calls() {
  const std::lock_guard guard(lock_);
  on_device_.clear();
}

Activity CallLog::activity() const {
  Activity activity;
  std::vector<DeviceEntry> on_device;
  {
    // One hold of the lock, since the two counts prove a mismatch only if they are of one moment.
    const std::lock_guard guard(lock_);
    for (std::uint64_t index = entered_ - std::min<std::uint64_t>(entered_, recent_.size()); index < entered_;
         ++index) {
      activity.recent.push_back(recent_[index % recent_.size()]);
    }
    activity.in_call = in_call_;
    activity.device = {.entered = device_entered_, .completed = device_completed_};
    activity.device_calls_enqueued = device_entered_earlier_ + device_entered_;
    activity.device_calls_completed = device_completed_earlier_ + device_completed_;
    auto entry = std::ranges::partition_point(on_device_, [&](const DeviceEntry& old) {
      return old.call.number + complete_device_calls_kept <= device_completed_;
    });
    while (entry != on_device_.end() && on_device.size() < device_calls_reported) on_device.push_back(*entry++);
    if (entry != on_device_.end()) on_device.push_back(on_device_.back());
  }
  for (const auto& [call, history] : on_device) activity.device.calls.push_back({call.number, history, describe(call)});
  return activity;
}

std::uint64_t CallLog::total_calls() const {
  const std::lock_guard guard(lock_);
  return in_earlier_generations_ + entered_;
}

}  // namespace rallypoint::detail
