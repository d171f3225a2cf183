#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "worker/backend/backend.hpp"
#include "worker/device/device_call.hpp"
#include "worker/device/gpu.hpp"
#include "worker/device/nccl_library.hpp"

namespace rallypoint {

/// What runs on the one thread that touches an NCCL communicator. NCCL allows no abort while another thread is inside
/// it, and a failed init spoils its thread for good, so neither may be the user's.
///
/// Between tasks it watches the calls in flight. It reports any error to the group, and only then aborts: an aborted
/// kernel looks as if it had completed.
class NcclOwner {
 public:
  using Task = std::function<void(NcclOwner&)>;

  NcclOwner(Backend& backend, NcclLibrary nccl, const Gpu& gpu);

  /// The thread's body. Returns once the communicator is destroyed or aborted.
  void run() noexcept;

  // For the user's thread.
  /// One at a time. A task that fails stays `busy`.
  void start(Task task);
  [[nodiscard]] bool busy() const { return busy_; }
  /// Asks for an abort. From its return on the backend is left alone, so this thread can be abandoned.
  void stop();
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] void* handle() const { return comm_; }

  // For tasks.
  void init(const NcclLibrary::UniqueId& id, int rank, int world_size);
  void enqueue(const DeviceCall& work);
  /// Waits for every call in flight, and for `stream` if there is one.
  void drain(std::optional<void*> stream);
  /// From now on the user's thread may be inside NCCL, except while it waits for a task or has asked to stop.
  void lend() { lent_ = true; }
  void finalize();

 private:
  struct Stopped {};
  struct InFlight {
    Call call;
    Duration timeout;
    StreamMark end;
  };

  void serve();
  Task next_task();
  template <class Done>
  void poll_until(const Done& done);
  void throw_if_stopped();
  void settle(NcclLibrary::Result result, std::string_view action);
  NcclLibrary::Result state();
  [[noreturn]] void throw_nccl_error(NcclLibrary::Result result, std::string_view action);
  void watch_calls(bool may_enter_nccl);
  void check_deadline();
  template <class Use>
  void with_backend(const Use& use);

  const NcclLibrary nccl_;
  const Gpu gpu_;

  std::mutex backend_mutex_;
  Backend* backend_;

  std::mutex mutex_;
  std::condition_variable wake_;
  Task task_;
  std::atomic<bool> busy_{};
  std::atomic<bool> stopping_{};
  std::atomic<bool> ended_{};

  void* comm_ = nullptr;
  bool lent_ = false;
  std::deque<InFlight> in_flight_;
  std::vector<StreamMark> spare_marks_;
  AwakeClock clock_;
  /// A call's time starts when those before it have completed.
  Instant oldest_since_{};
};

}  // namespace rallypoint
