#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <vector>

#include "worker/device/gpu.hpp"

namespace rallypoint::detail {

/// Finds out how many calls have completed on one GPU, by an event after each.
///
/// The driver can hold up any use of an event, as behind a `cudaFree` that waits for a stuck collective. So the thread
/// that must abort that collective only reads `completed`, and the events are queried on a thread of their own.
class CompletionMonitor {
 public:
  explicit CompletionMonitor(const Gpu& gpu) : gpu_(gpu) {}

  /// The thread's body. Returns after `stop`, once it has given its events back to the driver.
  void run() noexcept;

  // For the user's thread, with the GPU current.
  /// The stream to launch on, for a call on `stream`. cudaStreamPerThread would be another stream on NCCL's thread, so
  /// a stream of ours takes its place, and first waits for it.
  void* stream_for_launch(void* stream);
  /// Follows each launch, with the user's stream again.
  void record_launch(void* stream);
  /// Queries the events now. True if every call has completed.
  bool catch_up();

  // For any thread. These make no CUDA call.
  /// Throws what the driver said if a query has failed.
  [[nodiscard]] std::uint64_t completed() const;
  void stop();
  [[nodiscard]] bool ended() const { return ended_; }

 private:
  const CudaEvent* oldest_event();
  bool sleep_until_stopped();

  const Gpu gpu_;
  /// Outlives the thread, since NCCL may be launching onto it until it has aborted.
  std::optional<CudaStream> own_stream_;
  std::optional<CudaEvent> before_own_stream_;

  /// Held by whoever queries.
  std::mutex query_mutex_;
  std::mutex events_mutex_;
  std::deque<CudaEvent> events_;
  std::vector<CudaEvent> spare_events_;

  std::mutex stop_mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;

  std::atomic<std::uint64_t> completed_{};
  std::exception_ptr error_;
  std::atomic<bool> has_error_{};
  std::atomic<bool> ended_{};
};

}  // namespace rallypoint::detail
