#pragma once

#include <exception>
#include <utility>

#include "worker/backend/backend.hpp"

namespace rallypoint::detail {

/// The user's `interrupted` is not asked on these.
inline thread_local bool is_library_thread = false;

/// Keeps what an interruption of this thread throws. A thread that waits may be running other requests, which take that
/// exception for their own outcome.
class InterruptionNote {
 public:
  InterruptionNote() : outer_(std::exchange(innermost, this)) {}
  InterruptionNote(const InterruptionNote&) = delete;
  InterruptionNote& operator=(const InterruptionNote&) = delete;
  ~InterruptionNote() { innermost = outer_; }

  static void keep_current_exception() {
    if (innermost != nullptr) innermost->exception_ = std::current_exception();
  }
  void rethrow() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  static inline thread_local InterruptionNote* innermost = nullptr;

  InterruptionNote* outer_;
  std::exception_ptr exception_;
};

/// The thread that called the communicator, and the three things that end its waits: the group's failure, the user's
/// interruption and the time limit. It waits in slices of at most `wait_slice`, and looks at them in between.
struct CallingThread {
  Backend& backend;
  const WorkerConfig& config;

  /// `is_done` waits for one slice. False if `countdown.has_run_out()`; throws on the other two.
  [[nodiscard]] bool wait(auto& countdown, const auto& is_done) const {
    while (!is_done()) {
      if (!may_wait_longer(countdown)) return false;
    }
    return true;
  }

  /// For a wait whose slices are made elsewhere.
  [[nodiscard]] bool may_wait_longer(auto& countdown) const {
    backend.raise_if_failed();
    raise_if_interrupted();
    return !countdown.has_run_out();
  }

  /// This rank gets `cancelled`, and the others `aborted`.
  void raise_if_interrupted() const try {
    if (!config.interrupted || is_library_thread || !config.interrupted()) return;
    backend.fail(blame(ErrorCode::aborted, backend.who(), "was interrupted"));
    raise(blame(ErrorCode::cancelled, backend.who(), "was interrupted"));
  } catch (...) {
    InterruptionNote::keep_current_exception();
    throw;
  }
};

}  // namespace rallypoint::detail
