#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "worker/device/completion_monitor.hpp"
#include "worker/device/device_call.hpp"
#include "worker/device/device_caller.hpp"
#include "worker/device/gpu.hpp"
#include "worker/device/nccl_library.hpp"

namespace rallypoint::detail {

/// What runs on the one thread that touches an NCCL communicator. NCCL allows no abort while another thread is inside
/// it, and a failed init spoils its thread for good, so neither may be the user's.
///
/// Between tasks it watches the calls in flight. It reports any error to the group, and only then aborts: an aborted
/// kernel looks as if it had completed. While a call is in flight it makes no CUDA call, which could hold up the abort.
class NcclThread {
 public:
  static constexpr Duration time_to_abort = std::chrono::seconds(2);

  using Task = std::function<void(NcclThread&)>;

  NcclThread(Group& group, NcclLibrary nccl, const Gpu& gpu, std::shared_ptr<const CompletionMonitor> monitor);

  /// The thread's body. Returns once the communicator is destroyed or aborted.
  void run() noexcept;

  // For the user's thread.
  /// One at a time. A task that fails stays `busy`.
  void start(Task task);
  [[nodiscard]] bool busy() const { return busy_; }
  void reclaim();
  [[nodiscard]] void* handle() const { return comm_; }

  // For any thread.
  /// Asks for an abort. From its return on the group is left alone, so this thread can be abandoned.
  void stop();
  /// The same, unless another thread may be inside NCCL. Returns whether it has asked.
  bool stop_unless_lent_elsewhere();
  /// It counts from the first `stop`.
  [[nodiscard]] Duration time_left_to_abort();
  [[nodiscard]] bool ended() const { return ended_; }
  std::atomic<bool> may_finalize = true;

  // For tasks.
  void init(const NcclLibrary::UniqueId& id, int rank, int world_size);
  /// Returns once the call is on its stream.
  void enqueue(const DeviceCall& work);
  /// Waits until NCCL has launched the user's own calls, and keeps their deadline until `confirm_drained`: the user's
  /// thread waits for them in CUDA, where it can be held up.
  void watch_users_calls(Duration timeout);
  /// Throws any error that NCCL has met, and counts completed calls.
  void confirm_drained();
  /// From now on `borrower` may be inside NCCL, until `reclaim` or `stop`.
  void lend(std::thread::id borrower);
  void finalize();

 private:
  struct Stopped {};
  struct InFlight {
    Call call;
    Duration timeout;
  };
  struct Wait {
    Instant since;
    Duration timeout;
  };

  [[nodiscard]] bool is_lent() const { return borrower_ != std::thread::id(); }
  void check_state();
  Task next_task();
  void poll_until(const auto& done);
  void throw_if_stopped();
  void settle(NcclLibrary::Result result, std::string_view action);
  NcclLibrary::Result state();
  [[noreturn]] void throw_nccl_error(NcclLibrary::Result result, std::string_view action);
  void watch_calls();
  void note_progress();
  void check_deadline();
  void with_group(const auto& use);

  const NcclLibrary nccl_;
  const Gpu gpu_;
  const std::shared_ptr<const CompletionMonitor> monitor_;

  std::mutex group_mutex_;
  Group* group_;

  std::mutex mutex_;
  std::condition_variable wake_;
  Task task_;
  std::atomic<bool> busy_{};
  std::atomic<bool> stopping_{};
  std::atomic<bool> ended_{};
  std::atomic<std::thread::id> borrower_{};
  Instant stopped_at_{};

  void* comm_ = nullptr;
  bool orders_launches_ = false;
  std::deque<InFlight> in_flight_;
  std::optional<Wait> users_calls_;
  std::uint64_t completed_ = 0;
  bool is_stalled_ = false;
  AwakeClock clock_;
  /// A call's time starts when those before it have completed.
  Instant oldest_since_{};
};

}  // namespace rallypoint::detail
