#include <fmt/format.h>

#include <memory>

#include "common/net/interfaces.hpp"
#include "worker/backend/backend.hpp"
#include "worker/backend/federated_engine.hpp"

namespace rallypoint::detail {
namespace {

class FederatedBackend final : public Backend {
 public:
  explicit FederatedBackend(const WorkerConfig& config)
      : Backend(config, {.rank = config.federated.rank,
                         .world_size = config.federated.world_size,
                         .task_id = std::to_string(config.federated.rank),
                         .host = host_name()}) {
    client_.join();
  }

  // Every party gets the whole result of a round, so the server cannot carry what is meant for one of them.
  void expect_offered(CallKind kind) const override {
    if (kind < CallKind::gather) return;
    throw Error(ErrorCode::unsupported,
                fmt::format("federated mode has no {}, since all that a party sends goes to all; use allgather or "
                            "broadcast on the whole group",
                            kind == CallKind::split ? "split or subgroup" : to_string(kind)));
  }

  std::unique_ptr<Engine> make_engine(const GroupIdentity& /*group*/, const ProgressCheck& /*check*/) override {
    return federated::make_engine(client_, *this);
  }

  void print(std::string_view text) override { client_.print(text); }
  void leave() override { client_.leave(); }
  Failure fail(const Failure& failure) noexcept override { return client_.fail({.failure = failure}, failure); }
  [[nodiscard]] std::optional<Failure> failure() const override { return client_.failure(); }

  // The client takes its own symptoms to the server.
  Failure diagnose(const wire::Symptom& symptom, const std::optional<Failure>& /*relayed_cause*/) noexcept override {
    return fail(blame(ErrorCode::system, who(), symptom.detail));
  }

 private:
  federated::FederatedClient client_{{*this, config_}};
};

}  // namespace

std::unique_ptr<Backend> join_federated(const WorkerConfig& config) {
  return std::make_unique<FederatedBackend>(config);
}

}  // namespace rallypoint::detail
