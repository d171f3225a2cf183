#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <thread>

#include "common/protocol/activity.hpp"

namespace rallypoint {

/// Numbers one rank's calls and remembers the last few. The calling thread enters them; any thread may read.
class CallLog {
 public:
  /// Gives `call` its number.
  void enter(Call& call);
  void complete() { in_call_.store(false, std::memory_order_release); }
  void start_generation();

  /// `history` covers `call`.
  void enter_on_device(const Call& call, std::uint64_t history);
  void set_in_launch(bool in_launch) { in_launch_.store(in_launch, std::memory_order_relaxed); }
  /// Safe from any thread.
  void complete_on_device();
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

  mutable SpinLock lock_;
  std::array<Call, 4> recent_;
  std::uint64_t entered_ = 0;
  std::uint64_t in_earlier_generations_ = 0;
  std::atomic<bool> in_call_{};

  /// The calls that are incomplete, and a few before them.
  std::deque<DeviceEntry> on_device_;
  std::uint64_t device_entered_ = 0;
  std::uint64_t device_completed_ = 0;
  std::uint64_t device_entered_earlier_ = 0;
  std::uint64_t device_completed_earlier_ = 0;
  std::atomic<bool> in_launch_{};
};

}  // namespace rallypoint
