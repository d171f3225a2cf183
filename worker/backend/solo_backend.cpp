#include <array>
#include <atomic>
#include <mutex>

#include "common/net/interfaces.hpp"
#include "common/protocol/diagnosis.hpp"
#include "worker/backend/backend.hpp"

namespace rallypoint::detail {
namespace {

/// Rank 0 of 1.
class SoloBackend final : public Backend {
 public:
  SoloBackend(const WorkerConfig& config, BackendOwner& owner)
      : Backend(config,
                {.task_id = config.task_ids.empty() ? "0" : config.task_ids.front().task_id, .host = host_name()}),
        owner_(owner) {}

  std::unique_ptr<Engine> make_engine(const GroupIdentity& /*group*/, const ProgressCheck& /*check*/) override {
    return make_solo_engine();
  }

  void print(std::string_view text) override { config_.log.print(text); }
  void leave() override {}

  Failure fail(const Failure& failure) noexcept override {
    const std::lock_guard lock(mutex_);
    if (!has_failed_) failure_ = failure;
    has_failed_ = true;
    owner_.interrupt();
    return failure_;
  }

  // All that can go wrong is that a message to itself waits too long.
  Failure diagnose(const wire::Symptom& symptom, const std::optional<Failure>& /*relayed_cause*/) noexcept override {
    return fail(explain_timeout(std::array{RankSnapshot{who(), owner_.activity({})}}, 0, symptom));
  }

  [[nodiscard]] std::optional<Failure> failure() const override {
    return has_failed_ ? std::optional(failure_) : std::nullopt;
  }

 private:
  BackendOwner& owner_;
  std::mutex mutex_;
  /// Once it is set, `failure_` no longer changes.
  std::atomic<bool> has_failed_ = false;
  Failure failure_;
};

}  // namespace

std::unique_ptr<Backend> join_solo(const WorkerConfig& config, BackendOwner& owner) {
  return std::make_unique<SoloBackend>(config, owner);
}

}  // namespace rallypoint::detail
