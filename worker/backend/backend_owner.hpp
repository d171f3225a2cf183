#pragma once

#include <memory>
#include <span>

#include "common/protocol/activity.hpp"
#include "worker/transport/pipe.hpp"

namespace rallypoint::detail {

/// What a backend needs of its worker. It calls these on any thread, and with its own locks held, so they never call it
/// back, and never wait for a lock that a caller's thread may hold for long.
class BackendOwner {
 public:
  [[nodiscard]] virtual Activity activity(std::span<const Question> questions) const = 0;
  [[nodiscard]] virtual bool is_stalled() const = 0;
  /// The job has failed: wakes all that waits.
  virtual void interrupt() noexcept = 0;
  virtual void on_pipe(int peer, std::unique_ptr<Pipe> pipe) = 0;

 protected:
  ~BackendOwner() = default;
};

}  // namespace rallypoint::detail
