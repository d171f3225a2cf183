#pragma once

#include <rallypoint/worker.hpp>

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include "common/base/descriptor.hpp"
#include "worker/api/checkpoint.hpp"
#include "worker/backend/backend.hpp"
#include "worker/device/devices.hpp"

namespace rallypoint::detail {

/// The `invalid_argument` for a communicator that is in another call, and that therefore must not be destroyed.
struct InUse : Error {
  explicit InUse(const std::string& message) : Error(ErrorCode::invalid_argument, message) {}
};

/// The text of the exception that is being handled.
std::string current_exception_text();
/// Checks that `size` bytes may be read at `data`, as far as that can be known.
void expect_memory(const void* data, std::size_t size, std::string_view name);

}  // namespace rallypoint::detail

namespace rallypoint {

using namespace detail;

/// What a Communicator holds. It outlives `leave`, so that `abort` from another thread always has something to look at.
class [[gnu::visibility("hidden")]] Communicator::State {
 public:
  /// The calling thread's hold on the communicator. It is refused in a forked child, after `leave`, and during another
  /// call, where going on would corrupt the group's streams.
  class CallGuard {
   public:
    explicit CallGuard(State& state) : state_(state) {
      if (state.fork_guard.inherited() || state.has_left || state.in_use_.exchange(true, std::memory_order_acquire)) {
        state.refuse_call();
      }
    }
    CallGuard(const CallGuard&) = delete;
    CallGuard& operator=(const CallGuard&) = delete;
    ~CallGuard() { state_.in_use_.store(false, std::memory_order_release); }

    State* operator->() const { return &state_; }

   private:
    State& state_;
  };

  explicit State(const WorkerSettings& settings);

  /// Checks `options` and returns the one operation, emptied, for the caller to fill in.
  Operation& start(CallKind kind, const CallOptions& options);
  /// Performs the operation, on the host unless `cuda` is given.
  void perform(const std::optional<Cuda>& cuda = {});
  /// Runs `body`, which uses the backend. What one rank abandons halfway can never complete on the others, so any
  /// exception fails the group. `name` is empty for the current operation.
  void in_backend(std::string_view name, const auto& body) {
    try {
      body();
    } catch (...) {
      fail_after_exception(name);
      throw;
    }
  }
  /// Makes `failure` the group's, and throws the group's first cause.
  [[noreturn]] void fail(const Failure& failure);
  void throw_if_failed();
  /// Refuses `call`, which belongs to recovery, after `finish`.
  void expect_unfinished(std::string_view call) const;
  /// `others_layout` is null unless this rank asks for it.
  std::vector<std::size_t> allgatherv(std::span<const std::byte> mine, const auto& allocate,
                                      StatedLayout* others_layout, const CallOptions& options);
  /// `counts` is empty for equal blocks.
  void reduce_scatter(const void* input, const Buffer& output, std::span<const std::size_t> counts, Op op,
                      const CallOptions& options);

  [[nodiscard]] const Membership& membership() const { return backend->membership(); }
  [[nodiscard]] std::size_t ranks() const { return static_cast<std::size_t>(membership().world_size); }
  [[nodiscard]] std::size_t rank() const { return static_cast<std::size_t>(membership().rank); }
  [[nodiscard]] Stats stats() const;
  /// Room that is kept for the next call, since fresh pages cost more than the copy into them.
  std::byte* staging(std::size_t size);

  void abort(std::string_view message) noexcept;
  void leave();
  /// What the destructor does.
  void end() noexcept;

  [[noreturn]] void refuse_call() const;

  const ForkGuard fork_guard;
  const WorkerConfig config;
  const std::unique_ptr<Backend> backend;
  Devices devices;
  Checkpoint checkpoint;
  std::atomic<bool> is_recovering = false;
  std::atomic<bool> has_finished = false;
  std::atomic<bool> has_left = false;

 private:
  void leave_or_abort() noexcept;
  void fail_after_exception(std::string_view name) noexcept;

  std::atomic<bool> in_use_ = false;
  // Shared by the calls that any thread may make. The call that an `abort` ends can return, and its thread destroy the
  // communicator, before that `abort` has returned.
  mutable std::shared_mutex lifetime_mutex_;
  const Operation blank_request_{.timeout = config.timeout};
  Operation request_;
  Bytes staging_;
  const std::thread::id joining_thread_ = std::this_thread::get_id();
  const int exceptions_at_join_ = std::uncaught_exceptions();
};

}  // namespace rallypoint
