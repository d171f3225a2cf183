#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <thread>

#include "common/protocol/activity.hpp"

namespace rallypoint {

/// Numbers one rank's calls and remembers the last few. The calling thread writes; any thread may read.
class CallLog {
 public:
  /// Gives `call` its number.
  void enter(Call& call);
  void complete() { in_call_.store(false, std::memory_order_release); }
  void start_generation();

  /// Fills in all but the traffic.
  [[nodiscard]] Activity activity() const;
  [[nodiscard]] std::uint64_t total_calls() const;

  std::atomic<std::uint64_t> device_calls_enqueued{};
  std::atomic<std::uint64_t> device_calls_completed{};

 private:
  // A mutex would cost a noticeable part of a shared-memory call, and this is held for nanoseconds.
  struct SpinLock {
    std::atomic_flag held;
    void lock() {
      while (held.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
    }
    void unlock() { held.clear(std::memory_order_release); }
  };

  mutable SpinLock lock_;
  std::array<Call, 4> recent_;
  std::uint64_t entered_ = 0;
  std::uint64_t in_earlier_generations_ = 0;
  std::atomic<bool> in_call_{};
};

}  // namespace rallypoint
