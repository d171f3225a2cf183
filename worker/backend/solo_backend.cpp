#include <atomic>
#include <mutex>

#include "common/net/interfaces.hpp"
#include "common/reduce/reduce.hpp"
#include "worker/backend/backend.hpp"

namespace rallypoint::detail {
namespace {

/// Rank 0 of 1. Every reduction of one contribution, the mean included, is that contribution.
class SoloBackend final : public Backend {
 public:
  explicit SoloBackend(const WorkerConfig& config)
      : Backend(config,
                {.task_id = config.task_ids.empty() ? "0" : config.task_ids.front().task_id, .host = host_name()}) {}

  [[nodiscard]] Activity activity() const override { return calls_.activity(); }

  void perform(Operation& operation) override {
    if (has_failed_) raise(failure_);
    calls_.enter(operation.call);
    dispatch(operation);
    calls_.complete();
  }

  void print(std::string_view text) override { config_.log.print(text); }
  void leave() override {}

  Failure fail(const Failure& failure) noexcept override {
    const std::lock_guard lock(mutex_);
    if (!has_failed_) failure_ = failure;
    has_failed_ = true;
    return failure_;
  }

  [[nodiscard]] std::optional<Failure> failure() const override {
    return has_failed_ ? std::optional(failure_) : std::nullopt;
  }

 private:
  static void dispatch(const Operation& operation) {
    const auto copy_input_to = [&](void* output) {
      copy_bytes(static_cast<std::byte*>(output), operation.input.data(), operation.input.size());
    };
    switch (operation.call.kind) {
      case CallKind::allgather:
      case CallKind::reduce_scatter:
        return copy_input_to(operation.output.data());
      case CallKind::allgatherv:
        *operation.sizes = {operation.input.size()};
        return copy_input_to((*operation.allocate)(operation.input.size()));
      case CallKind::allreduce:
      case CallKind::allreducev:
      case CallKind::broadcast:
      case CallKind::barrier:
      case CallKind::synchronize:
      case CallKind::device_setup:
      case CallKind::finish:
        return;
    }
    throw Error(ErrorCode::unsupported, "the solo backend was given an unknown kind of call");
  }

  std::mutex mutex_;
  /// Once it is set, `failure_` no longer changes.
  std::atomic<bool> has_failed_ = false;
  Failure failure_;
};

}  // namespace

std::unique_ptr<Backend> join_solo(const WorkerConfig& config) { return std::make_unique<SoloBackend>(config); }

}  // namespace rallypoint::detail
