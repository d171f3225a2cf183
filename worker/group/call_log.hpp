#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <thread>

#include "common/protocol/activity.hpp"

namespace rallypoint::detail {

/// Numbers one rank's calls and remembers the last few. The calling thread enters them; any thread may read.
class CallLog {
 public:
  /// Gives `call` its number.
  void enter(Call& call);
  void complete() { in_call_.store(false, std::memory_order_release); }
  void start_generation();

  /// Returns the call's number among the device calls. `history` covers `call`.
  std::uint64_t enter_on_device(const Call& call, std::uint64_t history);
  /// The oldest `calls` that are not staged. Safe from any thread.
  void complete_on_device(std::uint64_t calls);
  /// The newest call. It counts once those before it are complete, since users free their buffers by the count.
  void complete_staged();
  /// All ranks have agreed on the device calls so far, so nobody needs to hear of them again.
  void forget_device_calls();

  /// Fills in all but the traffic.
  [[nodiscard]] Activity activity() const;
  [[nodiscard]] std::uint64_t total_calls() const;

 private:
  // A mutex would cost a noticeable part of a shared-memory call, and this is held for nanoseconds.
  struct SpinLock {
    std::atomic_flag held;
    void lock() {
      while (held.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
    }
    void unlock() { held.clear(std::memory_order_release); }
  };

  struct DeviceEntry {
    Call call;
    std::uint64_t history;
  };

  void count_staged_calls();

  mutable SpinLock lock_;
  std::array<Call, 4> recent_;
  std::uint64_t entered_ = 0;
  std::uint64_t in_earlier_generations_ = 0;
  std::atomic<bool> in_call_{};

  /// The calls that are incomplete, and a few before them.
  std::deque<DeviceEntry> on_device_;
  /// The numbers of staged calls that completed ahead of their turn.
  std::deque<std::uint64_t> staged_ahead_;
  std::uint64_t device_entered_ = 0;
  std::uint64_t device_completed_ = 0;
  std::uint64_t device_entered_earlier_ = 0;
  std::uint64_t device_completed_earlier_ = 0;
};

}  // namespace rallypoint::detail
