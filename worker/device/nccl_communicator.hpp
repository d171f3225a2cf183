#pragma once

#include <memory>
#include <optional>
#include <thread>

#include "worker/device/nccl_thread.hpp"
#include "worker/device/polling.hpp"

namespace rallypoint::detail {

/// A non-blocking NCCL communicator, as the user's thread sees it: every call returns in time, whatever NCCL does.
/// After an error, only destroy it.
class NcclCommunicator {
 public:
  NcclCommunicator(const DeviceCaller& caller, const NcclLibrary& nccl, const Gpu& gpu);
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  /// Aborts unless finalized. If the abort hangs, its threads are left behind.
  ~NcclCommunicator();

  [[nodiscard]] int device() const { return gpu_.ordinal(); }

  void init(const NcclLibrary::UniqueId& id, Duration timeout);
  /// Returns once the call is on its stream. The GPU must be current.
  void enqueue(DeviceCall work);
  /// Waits for all that was enqueued, and for `stream` if there is one.
  void drain(std::optional<void*> stream, Duration timeout);
  /// The ncclComm_t, for the user's own calls. It is not aborted behind the user's back until `reclaim`.
  void* lend(Duration timeout);
  void reclaim();
  [[nodiscard]] bool was_lent() const { return was_lent_; }
  /// For a drained communicator. Gives up after a short while, as other ranks may have hours of work left.
  void finalize(Duration timeout);

 private:
  [[nodiscard]] bool complete(NcclThread::Task task, Duration timeout);

  DeviceCaller caller_;
  Gpu gpu_;
  bool was_lent_ = false;
  std::shared_ptr<CompletionMonitor> monitor_;
  std::shared_ptr<NcclThread> nccl_thread_;
  std::thread monitor_runner_;
  std::thread nccl_runner_;
};

}  // namespace rallypoint::detail
