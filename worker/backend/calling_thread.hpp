#pragma once

#include "worker/backend/backend.hpp"

namespace rallypoint::detail {

/// The user's `interrupted` is not asked on these.
inline thread_local bool is_library_thread = false;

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
  void raise_if_interrupted() const {
    if (!config.interrupted || is_library_thread || !config.interrupted()) return;
    backend.fail(blame(ErrorCode::aborted, backend.who(), "was interrupted"));
    raise(blame(ErrorCode::cancelled, backend.who(), "was interrupted"));
  }
};

}  // namespace rallypoint::detail
