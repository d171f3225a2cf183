#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <vector>

#include "tests/device/stand_in/hub.hpp"
#include "tests/device/stand_in/machine.hpp"
#include "tests/device/stand_in/operation.hpp"

namespace stand_in {

/// The life of an ncclComm_t. It stays in memory for good, so that a use after its end can be recognised.
class Communicator {
 public:
  Communicator(const ncclUniqueId& id, const Hello& hello);

  /// Queues an operation for `launch`.
  void add(Operation operation, CUstream stream);
  ncclResult_t launch();
  ncclResult_t poll();
  ncclResult_t finalize();
  void destroy();
  void abort();
  [[nodiscard]] bool has_ended() const { return phase_ == Phase::ended; }

 private:
  enum class Phase { initialising, ready, connecting, launching, finalizing, finalized, failed, ended };
  class Visit;

  void require_ready() const;
  void advance();
  void await_hub(Phase next, bool stalls);
  bool connect();
  void begin_launch();
  bool may_launch();
  void put_on_streams();
  void execute(const Operation& operation, std::uint64_t turn);
  void stall_until_aborted();

  const ncclUniqueId id_;
  const Hello hello_;
  const int device_ = current_device();
  const HubLink link_;
  /// The algorithms in use. A link is empty once all ranks have connected.
  std::map<Route, std::optional<HubLink>> connections_;
  std::atomic<Phase> phase_ = Phase::initialising;
  std::atomic<ncclResult_t> error_ = ncclSuccess;
  std::atomic<bool> visited_{};
  std::vector<std::pair<Operation, Stream*>> queued_;
  std::uint64_t launched_ = 0;

  // Shared with the streams' threads.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t executed_ = 0;
  bool aborted_ = false;
};

}  // namespace stand_in
