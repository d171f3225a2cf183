#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "common/base/time.hpp"
#include "worker/transport/engine.hpp"
#include "worker/transport/wait_policy.hpp"

namespace rallypoint::detail {

inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// A total that one thread adds to and any may read.
class RelaxedCounter {
 public:
  void add(std::uint64_t amount) { total_.store(total() + amount, std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t total() const { return total_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> total_{};
};

/// Does all of one rank's waiting, as its `WaitPolicy` advises, and calls its `ProgressCheck` on time.
class Waiter {
 public:
  explicit Waiter(ProgressCheck check_progress);

  /// Unless it `may_spin`, it does not yield either, but sleeps at once.
  void begin_call(bool may_spin = true) {
    may_spin_ = may_spin;
    next_check_ = {};
    bytes_unchecked_ = 0;
  }

  /// Asks `ready`, which must be cheap, for a few microseconds at most.
  bool spin_until(const auto& ready) {
    if (!may_spin_) return false;
    for (int left = policy_.spins(); !ready(); --left) {
      if (left == 0) {
        policy_.spin_failed();
        return false;
      }
      relax_cpu();
    }
    policy_.spin_succeeded();
    return true;
  }

  /// `sleep(limit)` should return early when `ready` may have changed, or on an interrupt.
  void wait_until(const auto& ready, const auto& sleep) {
    if (ready()) return;
    begin_wait();
    do {
      if (!try_yield()) {
        if (!interrupted_) sleep(next_check_ - now_);
        policy_.slept(count_time_waiting());
      }
      check_if_due();
    } while (!ready());
  }

  /// Keeps the progress checks going in a long call that never has to wait.
  void note_progress(std::size_t bytes) {
    bytes_unchecked_ += bytes;
    if (bytes_unchecked_ >= bytes_between_checks) check_while_moving();
  }

  /// Safe from any thread. The sleeper must be woken after this.
  void interrupt() noexcept { interrupted_ = true; }
  [[nodiscard]] bool interrupted() const { return interrupted_; }
  [[nodiscard]] Duration time_waiting() const { return Duration(nanoseconds_waiting_.total()); }
  /// From the first time that each call read the clock to the last.
  [[nodiscard]] Duration time_in_calls() const { return time_waiting() + Duration(nanoseconds_working_.total()); }

 private:
  static constexpr std::size_t bytes_between_checks = 1U << 20U;

  void start_clock();
  void begin_wait();
  bool try_yield();
  /// Counts the time since the clock was last read as waiting, and returns it.
  Duration count_time_waiting();
  void check_if_due();
  void check_while_moving();

  ProgressCheck check_progress_;
  WaitPolicy policy_;
  Instant now_{};
  /// Zero until this call has read the clock.
  Instant next_check_{};
  bool may_spin_ = true;
  int yields_left_ = 0;
  std::size_t bytes_unchecked_ = 0;
  std::atomic<bool> interrupted_{};
  RelaxedCounter nanoseconds_waiting_;
  RelaxedCounter nanoseconds_working_;
};

/// What the teams of one rank have in common.
struct CallContext {
  int rank = 0;
  Waiter waiter;
  /// Of the call in progress.
  std::uint64_t signature = 0;
  /// This rank's own, and all that it has heard since.
  Claims claims{};
  // Through shared memory. Links keep their own counts.
  RelaxedCounter bytes_sent{};
  RelaxedCounter bytes_received{};

  void begin_call(const Call& call, bool may_spin = true) {
    signature = rallypoint::detail::signature(call);
    claims = call.claims;
    waiter.begin_call(may_spin);
  }
  void count(std::size_t sent, std::size_t received) {
    bytes_sent.add(sent);
    bytes_received.add(received);
    waiter.note_progress(sent + received);
  }
  void add_traffic(Activity& activity) const {
    activity.bytes_sent += bytes_sent.total();
    activity.bytes_received += bytes_received.total();
    activity.time_waiting += waiter.time_waiting();
    activity.time_in_calls += waiter.time_in_calls();
  }
};

}  // namespace rallypoint::detail
