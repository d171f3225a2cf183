#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/failure.hpp"
#include "common/device/device_offer.hpp"
#include "common/protocol/activity.hpp"
#include "worker/group/call_log.hpp"
#include "worker/group/operation.hpp"
#include "worker/settings/worker_config.hpp"

namespace rallypoint::detail {

struct Membership {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_world_size = 1;
  /// From 0.
  int generation = 0;
  std::string task_id{};
  std::string host{};
  /// Whether anyone is known to have made a checkpoint before this generation.
  bool checkpointed = false;
  /// Whether the job can outlive a loss, so that one rank's checkpoint may become another's.
  bool recovers = false;

  [[nodiscard]] WorkerId who() const { return {rank, task_id, host}; }
};

/// One way of being in a group. Communicator checks arguments and adds devices and checkpoints on top.
/// Calls throw Error, and after the group has failed they throw its first cause until `rejoin`.
class Backend {
 public:
  /// `config` must outlive it.
  Backend(const WorkerConfig& config, Membership membership) : config_(config), membership_(std::move(membership)) {}
  virtual ~Backend() = default;

  [[nodiscard]] const Membership& membership() const { return membership_; }
  /// Safe from any thread, and also while joining.
  [[nodiscard]] virtual WorkerId who() { return membership().who(); }
  [[nodiscard]] virtual Activity activity() const = 0;
  CallLog& calls() { return calls_; }

  /// An exception from a user's function passes through. After any exception, here or below, the caller calls `fail`.
  virtual void perform(Operation& operation) = 0;
  virtual void print(std::string_view text) = 0;
  virtual void leave() = 0;

  /// Ends the job with `failure`, unless it already has a cause. Safe from any thread; wakes a blocked call.
  /// Waits briefly for the group's verdict, and returns it.
  virtual Failure fail(const Failure& failure) noexcept = 0;
  /// The group's first cause, if it has failed. Safe from any thread, and cheap when there is none.
  [[nodiscard]] virtual std::optional<Failure> failure() const = 0;
  void raise_if_failed() const {
    if (const std::optional<Failure> cause = failure()) raise(*cause);
  }

  /// A collective: compares the ranks' offers and returns rank 0's NCCL id. Gives nothing, at once, where there is no
  /// tracker to relay it.
  virtual std::optional<std::string> relay_nccl_id(Operation& /*request*/, const DeviceOffer& /*offer*/) { return {}; }
  /// `operation` has the kind `finish`.
  virtual void finish(Operation& operation) { perform(operation); }
  /// Only a tracker can form a new generation; elsewhere a failure is final.
  virtual void rejoin() { raise_if_failed(); }
  /// Whether `rejoin` can follow the present failure.
  [[nodiscard]] virtual bool can_rejoin() const { return false; }
  /// Tells the group that there is state to lose.
  virtual void note_checkpoint() {}
  /// Tells the group that the caller's wait outside `perform` has stopped moving, or moves again.
  /// Safe from any thread, and called over and over during a stall.
  virtual void set_stalled(bool /*stalled*/) {}

 protected:
  const WorkerConfig& config_;
  Membership membership_;
  CallLog calls_;
};

// Each returns once the group has formed.
std::unique_ptr<Backend> join_solo(const WorkerConfig& config);
std::unique_ptr<Backend> join_tracker(const WorkerConfig& config);
std::unique_ptr<Backend> join_in_memory(const WorkerConfig& config);
std::unique_ptr<Backend> join_federated(const WorkerConfig& config);

}  // namespace rallypoint::detail
