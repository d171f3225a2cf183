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
#include "worker/backend/calling_thread.hpp"

namespace rallypoint::detail::federated {

/// A party's connection to the server: joining, heartbeats on a thread of their own, and the first cause of a failure.
class FederatedClient {
 public:
  explicit FederatedClient(const CallingThread& caller);
  ~FederatedClient();

  /// Returns once the group has formed.
  void join();
  [[nodiscard]] std::unique_ptr<rpc::PendingCall> start(rpc::Message message);
  /// The call's payload, which is never null. Throws the job's first cause.
  std::shared_ptr<const std::string> await(rpc::PendingCall& call, Countdown& countdown);
  /// Throws if the job has failed, the time is up or the user has interrupted.
  void check_progress(Countdown& countdown);
  void print(std::string_view text);
  void leave();

  // These are safe from any thread.
  Failure fail(const RequestDetails& report, const Failure& if_unanswered) noexcept;
  [[nodiscard]] std::optional<Failure> failure() const;

 private:
  ServerReply get_admitted(Countdown& joining);
  rpc::Answer try_to_join(Countdown& joining);
  void pause(Duration length, Countdown& joining);
  void send_heartbeats() noexcept;
  std::unique_ptr<rpc::PendingCall> start(rpc::Method method, const RequestDetails& details);

  [[noreturn]] void time_out(Duration limit);
  [[nodiscard]] Failure explain(const rpc::Answer& answer) const;
  [[nodiscard]] Failure lost_server(std::string_view how) const;
  Failure settle(const Failure& failure);

  CallingThread caller_;
  const WorkerConfig& config_;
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
