#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "common/net/dial.hpp"
#include "common/protocol/frames.hpp"
#include "tracker/server/port_service.hpp"
#include "tracker/xgboost/coordinator.hpp"

namespace rallypoint::detail {
namespace xgboost {
namespace {

/// The kernel probes every sixth of `limit`, in whole seconds, and gives up at the limit.
void keep_alive(const Descriptor& socket, Duration limit) {
  constexpr double longest_period = 32767;
  const int period = static_cast<int>(std::clamp(Seconds(limit).count() / 6, 1.0, longest_period));
  const int probes = static_cast<int>(std::clamp(Seconds(limit).count() / period - 1, 1.0, 11.0));
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, &period, sizeof period);
  setsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPINTVL, &period, sizeof period);
  setsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof probes);
  setsockopt(socket.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
}

/// Carries events from the network to a Coordinator, and its actions back.
class XgboostService final : public PortService {
 public:
  XgboostService(const TrackerConfig& config, OnVerdict on_verdict)
      : PortService(config),
        workers_(static_cast<std::size_t>(config.workers)),
        heartbeat_timeout_(config.heartbeat_timeout),
        on_verdict_(std::move(on_verdict)),
        coordinator_(config, clock_.now()) {
    start(std::chrono::milliseconds(100));
  }

  ~XgboostService() override {
    loop_.stop();
    // Or a long-lived worker would keep a thread for each job.
    while (!error_ports_.empty()) perform(ReleaseErrorPort{error_ports_.begin()->first});
  }

 private:
  struct Input {
    std::string bytes{};
    bool is_complete = false;
    bool is_cut = false;
    /// For a caller that speaks in Rallypoint's frames.
    std::optional<wire::FrameReader> frames{};
  };

  struct ErrorPort {
    std::optional<Dial> dial;
    std::optional<Connection> connection;
  };

  JobStatus current_status() override { return coordinator_.status(clock_.now()); }
  [[nodiscard]] bool has_workers() const override { return coordinator_.has_survivors(); }
  void cancel(const Failure& cancellation) override { coordinator_.cancel(cancellation); }

  void on_exit(const std::string& task_id, const std::string& how) override {
    coordinator_.on_exit_reported(task_id, how, clock_.now());
    act();
  }

  void on_tick() override {
    coordinator_.on_tick(clock_.now());
    act();
  }

  void on_data(ConnectionId caller, std::string_view bytes) override {
    try {
      if (!inputs_.contains(caller)) answer(caller, bytes);
      if (inputs_.at(caller).frames) {
        read_frames(caller, bytes);
      } else {
        read_request(caller, bytes);
      }
    } catch (const std::exception& error) {
      log_.debug("closed a connection that does not speak XGBoost's protocol: " + printable(error.what()));
      port_.close(caller);
      on_close(caller, error.what());
    }
  }

  void answer(ConnectionId caller, std::string_view first_bytes) {
    const Descriptor& socket = port_.connections().find(caller)->socket();
    coordinator_.on_call(caller, remote_address(socket).host, local_address(socket).host);
    Input& input = inputs_[caller];
    if (first_bytes.front() == '\0') {
      input.frames.emplace();
    } else if (unwritten_bytes_ < limits::unwritten_print_bytes) {
      port_.connections().send(caller, greeting);
    } else {
      // A print has no answer, so a worker can be held up only before it, while it waits for our greeting.
      if (ungreeted_.size() < workers_) port_.connections().admit(caller);
      ungreeted_.insert(caller);
    }
  }

  void read_request(ConnectionId caller, std::string_view bytes) {
    Input& input = inputs_.at(caller);
    if (input.is_complete) return;
    const std::optional<WorkerRequest> request = parse_request(input.bytes.append(bytes));
    if (!request) return;
    if (ungreeted_.contains(caller)) throw std::invalid_argument("it did not wait for the greeting");
    input = {.is_complete = true, .is_cut = request->is_cut};
    if (request->command == Command::start) port_.connections().admit(caller);
    coordinator_.on_request(caller, *request, clock_.now());
    act();
  }

  void read_frames(ConnectionId caller, std::string_view bytes) {
    for (auto input = inputs_.find(caller); input != inputs_.end(); input = inputs_.find(caller)) {
      std::optional<wire::FrameReader>& frames = input->second.frames;
      const std::optional<wire::Message> message =
          frames ? frames->take(bytes, limits::handshake_frame_bytes) : std::nullopt;
      if (!message) return;
      if (std::holds_alternative<wire::Hello>(*message)) return refuse_native_worker(caller);
      if (std::holds_alternative<wire::Attach>(*message)) port_.connections().admit(caller);
      coordinator_.on_launcher_message(caller, *message, clock_.now());
      act();
    }
  }

  void refuse_native_worker(ConnectionId caller) {
    if (!std::exchange(has_met_native_worker_, true)) {
      log_.warning("a Rallypoint worker connected; to serve those, start the tracker with protocol=native");
    }
    inputs_.at(caller) = {.is_complete = true};
    port_.connections().send(
        caller, wire::encode(wire::Refusal{
                    "it has protocol=xgboost, and serves only stock XGBoost; start a tracker with protocol=native"}));
    port_.connections().dismiss(caller);
  }

  void on_written(std::size_t bytes) {
    unwritten_bytes_ -= bytes;
    if (unwritten_bytes_ >= limits::unwritten_print_bytes) return;
    for (const ConnectionId caller : std::exchange(ungreeted_, {})) port_.connections().send(caller, greeting);
  }

  void on_close(ConnectionId caller, const std::string& /*reason*/) override {
    inputs_.erase(caller);
    ungreeted_.erase(caller);
    coordinator_.on_hangup(caller, clock_.now());
    act();
  }

  /// Holds the connection to a worker's error port in silence, until it ends or its host stops answering.
  void hold_error_port(ConnectionId worker, Descriptor socket) {
    if (heartbeat_timeout_ != forever) keep_alive(socket, heartbeat_timeout_);
    const auto on_ended = [this, worker](const std::string& reason) {
      const auto ended = error_ports_.extract(worker);
      coordinator_.on_watch_ended(worker, reason, clock_.now());
      act();
    };
    error_ports_.at(worker).connection.emplace(loop_, std::move(socket),
                                               Connection::Handlers{[](std::string_view /*bytes*/) {}, on_ended});
  }

  void perform_actions() override {
    for (const Action& action : coordinator_.take_actions())
      std::visit([this](const auto& one) { perform(one); }, action);
  }
  void perform(const Reply& reply) { port_.connections().send(reply.caller, reply.bytes); }
  void perform(const Verdict& verdict) { on_verdict_(verdict.failure); }
  void perform(const WatchErrorPort& watch) {
    const auto on_dialled = [this, worker = watch.worker](Descriptor socket, const std::string& problem) {
      if (!socket) return coordinator_.on_watch_failed(worker, problem);
      hold_error_port(worker, std::move(socket));
    };
    error_ports_[watch.worker].dial.emplace(loop_, watch.address, limits::handshake_time, on_dialled);
  }

  void perform(const ReleaseErrorPort& release) {
    const auto port = error_ports_.extract(release.worker);
    if (port && port.mapped().connection) port.mapped().connection->send(release.signal);
  }

  void perform(const Print& relay) {
    unwritten_bytes_ += relay.text.size();
    print(relay.text, [this, bytes = relay.text.size()] { on_written(bytes); });
  }
  void perform(const Dismiss& dismiss) {
    // Closing would make the worker's print fail in the middle of a long message.
    const auto input = inputs_.find(dismiss.id);
    if (input != inputs_.end() && input->second.is_cut) return port_.connections().dismiss(dismiss.id);
    inputs_.erase(dismiss.id);
    port_.close(dismiss.id);
  }

  std::size_t workers_;
  Duration heartbeat_timeout_;
  OnVerdict on_verdict_;
  Coordinator coordinator_;
  std::map<ConnectionId, ErrorPort> error_ports_;
  std::unordered_map<ConnectionId, Input> inputs_;
  std::set<ConnectionId> ungreeted_;
  /// Of the workers' prints.
  std::size_t unwritten_bytes_ = 0;
  bool has_met_native_worker_ = false;
};

}  // namespace
}  // namespace xgboost

std::unique_ptr<Service> serve_xgboost(const TrackerConfig& config, OnVerdict on_verdict) {
  return std::make_unique<xgboost::XgboostService>(config, std::move(on_verdict));
}

}  // namespace rallypoint::detail
