#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "common/federated/messages.hpp"
#include "common/federated/rpc.hpp"
#include "worker/settings/worker_config.hpp"

namespace rallypoint::detail::federated {

/// A limit on waiting, which counts only time in which this process ran.
class Countdown {
 public:
  static constexpr std::chrono::milliseconds slice{50};

  explicit Countdown(Duration limit) : limit_(limit) {
    clock_.will_look_within(slice);
    clock_.now();
  }
  [[nodiscard]] Duration limit() const { return limit_; }
  bool has_run_out() { return clock_.now() - Instant{} >= limit_; }

 private:
  Duration limit_;
  AwakeClock clock_;
};

/// A party's connection to the server: joining, heartbeats on a thread of their own, and the first cause of a failure.
class FederatedClient {
 public:
  /// Returns once the server has admitted us.
  FederatedClient(const WorkerConfig& config, WorkerId self, Countdown& joining);
  ~FederatedClient();

  void wait_for_group(Countdown& joining);
  [[nodiscard]] std::unique_ptr<rpc::PendingCall> start(rpc::Message message);
  /// The call's payload, which is never null. Throws the job's first cause.
  std::shared_ptr<const std::string> await(rpc::PendingCall& call, Countdown& countdown);
  /// Throws if the job has failed, the time is up or the user has interrupted.
  void watch(Countdown& countdown);
  void print(std::string_view text);
  void leave();

  // These are safe from any thread.
  Failure fail(const RequestDetails& report, const Failure& if_unanswered) noexcept;
  [[nodiscard]] std::optional<Failure> failure() const;
  void raise_any_failure() const;

 private:
  ServerReply join(Countdown& joining);
  rpc::Answer try_to_join(Countdown& joining);
  void pause(Duration length, Countdown& joining);
  void send_heartbeats() noexcept;
  std::unique_ptr<rpc::PendingCall> start(rpc::Method method, const RequestDetails& details);

  void check_interruption();
  [[nodiscard]] Failure explain(const rpc::Answer& answer) const;
  [[nodiscard]] Failure lost_server(std::string_view how) const;
  Failure settle(const Failure& failure);

  const WorkerConfig config_;
  const WorkerId self_;
  const std::string address_;
  std::unique_ptr<rpc::Client> client_;
  Duration heartbeat_timeout_ = forever;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Failure> cause_;
  bool formed_ = false;
  std::atomic<bool> admitted_{};
  std::atomic<bool> leaving_{};
  std::thread heartbeats_;
};

}  // namespace rallypoint::detail::federated
