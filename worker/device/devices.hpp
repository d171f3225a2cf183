#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "worker/group/operation.hpp"

namespace rallypoint::detail {

class DeviceSession;
class Group;

/// One rank's work on CUDA devices, in one group. Nothing is loaded or started before the first device call.
///
/// A call that throws `invalid_argument` has changed nothing. Any other error has already been made the group's.
class Devices {
 public:
  explicit Devices(Group& group);
  Devices(const Devices&) = delete;
  Devices& operator=(const Devices&) = delete;
  /// Aborts what `leave` has not ended.
  ~Devices();

  /// Enqueues a collective whose buffers are on a device. Of those whose names end in v, it takes only allgatherv.
  void perform(const Operation& operation, const Cuda& where);
  /// Enqueues the allreduce of all `buffers`, as one launch where NCCL can. `operation` lacks the count and the type.
  void allreduce_list(const Operation& operation, std::span<const Buffer> buffers, const Cuda& where);
  // These are collectives that read only the label, the checkpoint and the timeout of `operation`.
  /// Also waits for the stream in `where`, if one is given.
  void synchronize(const Operation& operation, const std::optional<Cuda>& where);
  void* nccl_communicator(const Operation& operation, int device);
  Bytes nccl_unique_id(const Operation& operation);

  /// What every host call carries in Call::device_history.
  [[nodiscard]] std::uint64_t history() const { return session_ ? session_history() : 0; }
  /// Safe from any thread.
  [[nodiscard]] bool unsynchronized() const { return unsynchronized_; }

  /// Aborts NCCL, within two seconds, and forgets this generation. Once the job has failed, that covers its other
  /// groups' communicators. Call it when a host call has ended with the failure, and before a rejoin. It is for the
  /// thread that holds the group: after Backend::fail from another, this class stops its work by itself.
  void reset() noexcept;
  /// Synchronizes if need be, and shuts NCCL down. Call it before Backend::leave.
  void leave();

 private:
  /// Only `check` can refuse a call. Any exception from `act` fails the group, whose other ranks are in the call too.
  void in_session(const Operation& operation, const auto& check, const auto& act);
  void abandon(const char* reason);
  [[nodiscard]] std::uint64_t session_history() const;

  Group& group_;
  std::atomic<bool> unsynchronized_ = false;
  std::unique_ptr<DeviceSession> session_;
};

}  // namespace rallypoint::detail
