#pragma once

#include <rallypoint/error.hpp>
#include <rallypoint/log.hpp>
#include <rallypoint/types.hpp>
#include <rallypoint/worker_settings.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rallypoint {

using Bytes = std::vector<std::byte>;

/// Folds `next`, from later in a fixed order of the ranks, into `value`. It must be associative.
using Merge = std::function<void(Bytes& value, const Bytes& next)>;

/// A CUDA device by its ordinal, and the `cudaStream_t` that orders the call; null is the default stream.
struct Cuda {
  int device = 0;
  void* stream = nullptr;
};

struct CallOptions {
  /// Compared across ranks, and shown in errors and in the status.
  std::string_view label{};
  /// Replaces the `timeout` setting for this call.
  std::optional<Seconds> timeout{};
  /// Where the buffers live, if not on the host.
  std::optional<Cuda> cuda{};
};

/// Totals since `join`.
struct Stats {
  std::uint64_t calls = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  Seconds time_waiting{};
  std::uint64_t device_calls_enqueued = 0;
  std::uint64_t device_calls_completed = 0;
};

/// One rank's membership of a group. One thread uses it at a time; `abort` is safe from any thread.
class RP_API Communicator {
 public:
  /// Returns once the whole group has formed.
  static Communicator join(const WorkerSettings& settings = {});

  Communicator(Communicator&&) noexcept;
  Communicator& operator=(Communicator&&) noexcept;
  /// Leaves, or aborts the job while an exception unwinds.
  ~Communicator();

  int rank() const;
  int world_size() const;
  int local_rank() const;
  int local_world_size() const;
  int generation() const;
  bool is_distributed() const;
  bool is_federated() const;
  std::string processor_name() const;
  Stats stats() const;

  void allreduce(void* data, std::size_t count, DataType type, Op op, const CallOptions& options = {});
  void broadcast(void* data, std::size_t size, int root, const CallOptions& options = {});
  /// `all` holds world_size × `size` bytes, and `mine` may be this rank's part of it.
  void allgather(const void* mine, std::size_t size, void* all, const CallOptions& options = {});
  /// Finds every rank's size, asks `allocate` for room for their total, and returns the sizes in rank order.
  std::vector<std::size_t> allgatherv(const void* mine, std::size_t size,
                                      const std::function<void*(std::size_t total)>& allocate,
                                      const CallOptions& options = {});
  /// `input` holds world_size blocks of `count` elements; rank r receives the reduction of every block r.
  void reduce_scatter(const void* input, void* output, std::size_t count, DataType type, Op op,
                      const CallOptions& options = {});
  /// The same with `counts[r]` elements in block r.
  void reduce_scatter(const void* input, void* output, const std::vector<std::size_t>& counts, DataType type, Op op,
                      const CallOptions& options = {});
  /// Replaces `value` with the merge of all ranks' values.
  void allreducev(Bytes& value, const Merge& merge, const CallOptions& options = {});
  void barrier(const CallOptions& options = {});

  /// Checks that all ranks enqueued the same device calls, and waits for them. Only then is their output valid.
  void synchronize(const CallOptions& options = {});
  /// The live `ncclComm_t` for `device`. A collective call; the handle stays Rallypoint's.
  void* nccl_communicator(int device, const CallOptions& options = {});
  /// A fresh `ncclUniqueId`, the same on all ranks. A collective call.
  Bytes nccl_unique_id(const CallOptions& options = {});

  /// After `peer_lost`, waits for the next generation. The rank and the world size may change.
  void rejoin();
  /// Keeps a copy of `state`, which must be the same on all ranks.
  void checkpoint(const void* state, std::size_t size);
  /// The newest checkpoint that any member holds, or nothing if there never was one. A collective call.
  std::optional<Bytes> restore(const CallOptions& options = {});
  /// Commits the job: once this has returned on any rank, the job has succeeded.
  void finish(const CallOptions& options = {});
  /// Runs `body` on the restored state and finishes; on `peer_lost`, rejoins and does so again.
  void recover(const std::function<void(const std::optional<Bytes>& state)>& body);

  /// Shows a line at the tracker, or in the log without one.
  void print(std::string_view text);
  /// Ends the job: every rank gets `aborted` with this text.
  void abort(std::string_view message) noexcept;
  /// Ends this rank's part without waiting for the others. Leaving twice does nothing.
  void leave();

 private:
  class State;
  explicit Communicator(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// One communicator per thread, for code that cannot pass a handle around.
RP_API void init(const WorkerSettings& settings = {});
RP_API Communicator& current();
RP_API void finalize();

}  // namespace rallypoint
