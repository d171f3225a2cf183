#include "tracker/server/service.hpp"

#include <exception>
#include <functional>
#include <future>
#include <set>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "common/base/limits.hpp"
#include "common/base/log_queue.hpp"
#include "common/base/text.hpp"
#include "common/protocol/frames.hpp"
#include "tracker/server/port_demux.hpp"
#include "tracker/xgboost/coordinator.hpp"
#include "tracker/xgboost/error_ports.hpp"

namespace rallypoint::detail {
namespace xgboost {
namespace {

constexpr std::chrono::milliseconds tick_period{100};
/// A survivor that finds no tracker when it finalizes retries for seconds, and then hides its real error behind that.
constexpr std::chrono::milliseconds lingering_time{500};

/// Carries events from the network to a Coordinator, and its actions back.
class XgboostService final : public Service {
 public:
  XgboostService(const TrackerConfig& config, OnVerdict on_verdict)
      : log_(config.log),
        workers_(static_cast<std::size_t>(config.workers)),
        on_verdict_(std::move(on_verdict)),
        loop_(config.log),
        coordinator_(config, clock_.now()),
        ticks_(loop_),
        error_ports_(loop_, config.heartbeat_timeout,
                     {std::bind_front(&Coordinator::on_watch_failed, &coordinator_),
                      std::bind_front(&XgboostService::on_watch_ended, this)}),
        port_(loop_, config, [this] { return coordinator_.status(clock_.now()); },
              {std::bind_front(&XgboostService::on_data, this),
               [this](ConnectionId caller, const std::string& /*reason*/) { on_hangup(caller); }}) {
    tick();
    loop_.start();
  }

  ~XgboostService() override { loop_.stop(); }

  [[nodiscard]] Address address() const override { return port_.address(); }

  JobStatus status() override {
    JobStatus status;
    loop_.call([&] { status = coordinator_.status(clock_.now()); });
    return status;
  }

  void report_exit(std::string_view task_id, std::string_view how) override {
    loop_.call([&] {
      coordinator_.on_exit_reported(task_id, how, clock_.now());
      perform_actions();
    });
  }

  JobStatus stop(const Failure& cancellation) override {
    std::future<void> survivors_gone;
    loop_.call([&] {
      survivors_gone = awaiting_survivors_.emplace().get_future();
      coordinator_.cancel(cancellation);
      perform_actions();
    });
    survivors_gone.wait_for(lingering_time);
    loop_.stop();
    return coordinator_.status(clock_.now());
  }

 private:
  struct Input {
    std::string bytes{};
    bool is_complete = false;
    bool is_cut = false;
    /// For a caller that speaks in Rallypoint's frames.
    std::optional<wire::FrameReader> frames{};
  };

  void tick() {
    clock_.will_look_within(tick_period);
    coordinator_.on_tick(clock_.now());
    perform_actions();
    ticks_.after(tick_period, [this] { tick(); });
  }

  void on_data(ConnectionId caller, std::string_view bytes) {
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
      on_hangup(caller);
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
    perform_actions();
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
      perform_actions();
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

  void on_hangup(ConnectionId caller) {
    inputs_.erase(caller);
    ungreeted_.erase(caller);
    coordinator_.on_hangup(caller, clock_.now());
    perform_actions();
  }

  void on_watch_ended(ConnectionId worker, const std::string& why) {
    coordinator_.on_watch_ended(worker, why, clock_.now());
    perform_actions();
  }

  void perform_actions() {
    for (const Action& action : coordinator_.take_actions())
      std::visit([this](const auto& one) { perform(one); }, action);
    if (awaiting_survivors_ && !coordinator_.has_survivors()) {
      awaiting_survivors_->set_value();
      awaiting_survivors_.reset();
    }
  }
  void perform(const Reply& reply) { port_.connections().send(reply.caller, reply.bytes); }
  void perform(const WatchErrorPort& watch) { error_ports_.watch(watch.worker, watch.address); }
  void perform(const ReleaseErrorPort& unwatch) { error_ports_.unwatch(unwatch.worker, unwatch.signal); }
  void perform(const Verdict& verdict) { on_verdict_(verdict.failure); }
  void perform(const Print& print) {
    log_.print(print.text);
    unwritten_bytes_ += print.text.size();
    log_.queue->when_written(
        [this, post = loop_.mailbox(), bytes = print.text.size()] { post([this, bytes] { on_written(bytes); }); });
  }
  void perform(const Dismiss& dismiss) {
    // Closing would make the worker's print fail in the middle of a long message.
    const auto input = inputs_.find(dismiss.caller);
    if (input != inputs_.end() && input->second.is_cut) return port_.connections().dismiss(dismiss.caller);
    inputs_.erase(dismiss.caller);
    port_.close(dismiss.caller);
  }

  Logger log_;
  std::size_t workers_;
  OnVerdict on_verdict_;
  EventLoop loop_;
  AwakeClock clock_;
  Coordinator coordinator_;
  Timer ticks_;
  ErrorPorts error_ports_;
  std::unordered_map<ConnectionId, Input> inputs_;
  std::set<ConnectionId> ungreeted_;
  /// Of the workers' prints.
  std::size_t unwritten_bytes_ = 0;
  bool has_met_native_worker_ = false;
  PortDemux port_;
  std::optional<std::promise<void>> awaiting_survivors_;
};

}  // namespace
}  // namespace xgboost

std::unique_ptr<Service> serve_xgboost(const TrackerConfig& config, OnVerdict on_verdict) {
  return std::make_unique<xgboost::XgboostService>(config, std::move(on_verdict));
}

}  // namespace rallypoint::detail
