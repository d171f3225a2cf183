#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/device/nccl_communicator.hpp"

namespace rallypoint::detail {

/// One rank's device calls in one generation: picks NCCL or staging for each, and has them checked across ranks.
class DeviceSession {
 public:
  explicit DeviceSession(const DeviceCaller& caller) : caller_(caller) {}

  /// These two go round each of the user's calls.
  void begin_call(const Operation& operation);
  void end_call();
  /// Takes back the communicator, if the user has it.
  void reclaim();

  // These throw `invalid_argument` for what the calls below cannot work with, and change nothing.
  void check_stream(const Cuda& where);
  void check_buffers(const Operation& operation, const Cuda& where);
  void check_list(std::span<const Buffer> buffers, const Cuda& where);
  void check_lending(int device);

  void perform(const Operation& operation, const Cuda& where);
  /// `operation` has all but the count and the type.
  void allreduce_list(const Operation& operation, std::span<const Buffer> buffers, const Cuda& where);
  void synchronize(const std::string& label, const std::optional<Cuda>& where);
  void* lend_communicator(int device);
  Bytes unique_id(const std::string& label);
  /// The communicator must be drained on all ranks.
  void disconnect();

  /// A hash of the calls so far.
  [[nodiscard]] std::uint64_t history() const { return history_; }
  [[nodiscard]] bool unsynchronized() const { return unsynchronized_; }
  [[nodiscard]] bool has_lent() const { return communicator_ && communicator_->was_lent(); }
  /// An operation for the `synchronize` that `leave` makes by itself.
  [[nodiscard]] Operation last_operation() const;

 private:
  [[nodiscard]] bool uses_nccl() const;
  const Gpu& open(int device);
  const NcclLibrary& nccl();
  [[nodiscard]] Operation host_call(CallKind kind, std::string label) const;
  void host_barrier(CallKind kind, std::string label) const;
  void agree_on_path();
  void connect(const Gpu& gpu);
  void drain_all_ranks(std::optional<void*> stream);
  void compare_claims();
  void prepare(const Gpu& gpu, bool by_nccl);
  void enter(const Gpu& gpu, DeviceCall work, bool by_nccl);
  DeviceCall resolve_sizes(const Operation& operation, const Gpu& gpu, void* stream) const;
  [[nodiscard]] std::byte* allocate(const Operation& operation, std::size_t size) const;

  DeviceCaller caller_;
  // Of the user's current call.
  Duration timeout_ = forever;
  Claims checkpoint_;

  std::map<int, Gpu> gpus_;
  std::optional<NcclLibrary> nccl_;
  std::unique_ptr<NcclCommunicator> communicator_;
  bool agreed_ = false;
  bool unsynchronized_ = false;
  std::uint64_t history_ = 0;
  Call last_call_;
  /// The NCCL calls whose types and shapes have yet to be compared with the other ranks'. A rank may know neither, and
  /// then matches any other, so no running hash can stand for them.
  std::vector<Call> unchecked_calls_;
};

}  // namespace rallypoint::detail
