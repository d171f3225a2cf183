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

namespace rallypoint {
namespace xgboost {
namespace {

constexpr std::chrono::milliseconds tick_period{100};
/// A survivor that finds no tracker when it finalizes retries for seconds, and then hides its real error behind that.
constexpr std::chrono::milliseconds lingering_time{500};

/// Carries events from the network to a Job, and its actions back.
class XgboostService final : public Service {
 public:
  XgboostService(const TrackerConfig& config, OnVerdict on_verdict)
      : log_(config.log),
        workers_(static_cast<std::size_t>(config.workers)),
        on_verdict_(std::move(on_verdict)),
        loop_(config.log),
        job_(config, clock_.now()),
        ticks_(loop_),
        error_ports_(
            loop_, config.heartbeat_timeout,
            {std::bind_front(&Job::on_watch_failed, &job_), std::bind_front(&XgboostService::on_watch_ended, this)}),
        door_(loop_, config, [this] { return job_.status(clock_.now()); },
              {std::bind_front(&XgboostService::on_data, this),
               [this](Caller caller, const std::string& /*reason*/) { on_hangup(caller); }}) {
    tick();
    loop_.start();
  }

  ~XgboostService() override { loop_.stop(); }

  [[nodiscard]] Address address() const override { return door_.address(); }

  JobStatus status() override {
    JobStatus status;
    loop_.call([&] { status = job_.status(clock_.now()); });
    return status;
  }

  void report_exit(std::string_view task_id, std::string_view how) override {
    loop_.call([&] {
      job_.on_exit_reported(task_id, how, clock_.now());
      perform_actions();
    });
  }

  JobStatus stop(const Failure& cancellation) override {
    std::future<void> survivors_gone;
    loop_.call([&] {
      survivors_gone = awaiting_survivors_.emplace().get_future();
      job_.cancel(cancellation);
      perform_actions();
    });
    survivors_gone.wait_for(lingering_time);
    loop_.stop();
    return job_.status(clock_.now());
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
    job_.on_tick(clock_.now());
    perform_actions();
    ticks_.after(tick_period, [this] { tick(); });
  }

  void on_data(Caller caller, std::string_view bytes) {
    try {
      if (!inputs_.contains(caller)) answer(caller, bytes);
      if (inputs_.at(caller).frames) {
        read_frames(caller, bytes);
      } else {
        read_request(caller, bytes);
      }
    } catch (const std::exception& error) {
      log_.debug("closed a connection that does not speak XGBoost's protocol: " + printable(error.what()));
      door_.close(caller);
      on_hangup(caller);
    }
  }

  void answer(Caller caller, std::string_view first_bytes) {
    const Descriptor& socket = door_.connections().find(caller)->socket();
    job_.on_call(caller, remote_address(socket).host, local_address(socket).host);
    Input& input = inputs_[caller];
    if (first_bytes.front() == '\0') {
      input.frames.emplace();
    } else if (unwritten_bytes_ < limits::unwritten_print_bytes) {
      door_.connections().send(caller, greeting);
    } else {
      // A print has no answer, so a worker can be held up only before it, while it waits for our greeting.
      if (ungreeted_.size() < workers_) door_.connections().admit(caller);
      ungreeted_.insert(caller);
    }
  }

  void read_request(Caller caller, std::string_view bytes) {
    Input& input = inputs_.at(caller);
    if (input.is_complete) return;
    const std::optional<Request> request = parse_request(input.bytes.append(bytes));
    if (!request) return;
    if (ungreeted_.contains(caller)) throw std::invalid_argument("it did not wait for the greeting");
    input = {.is_complete = true, .is_cut = request->is_cut};
    if (request->command == Command::start) door_.connections().admit(caller);
    job_.on_request(caller, *request, clock_.now());
    perform_actions();
  }

  void read_frames(Caller caller, std::string_view bytes) {
    for (auto input = inputs_.find(caller); input != inputs_.end(); input = inputs_.find(caller)) {
      std::optional<wire::FrameReader>& frames = input->second.frames;
      const std::optional<wire::Message> message =
          frames ? frames->take(bytes, limits::handshake_frame_bytes) : std::nullopt;
      if (!message) return;
      if (std::holds_alternative<wire::Hello>(*message)) return refuse_native_worker(caller);
      if (std::holds_alternative<wire::Attach>(*message)) door_.connections().admit(caller);
      job_.on_launcher_message(caller, *message, clock_.now());
      perform_actions();
    }
  }

  void refuse_native_worker(Caller caller) {
    if (!std::exchange(has_met_native_worker_, true)) {
      log_.warning("a Rallypoint worker connected; to serve those, start the tracker with protocol=native");
    }
    inputs_.at(caller) = {.is_complete = true};
    door_.connections().send(
        caller, wire::encode(wire::Refusal{
                    "it has protocol=xgboost, and serves only stock XGBoost; start a tracker with protocol=native"}));
    door_.connections().dismiss(caller);
  }

  void on_written(std::size_t bytes) {
    unwritten_bytes_ -= bytes;
    if (unwritten_bytes_ >= limits::unwritten_print_bytes) return;
    for (const Caller caller : std::exchange(ungreeted_, {})) door_.connections().send(caller, greeting);
  }

  void on_hangup(Caller caller) {
    inputs_.erase(caller);
    ungreeted_.erase(caller);
    job_.on_hangup(caller, clock_.now());
    perform_actions();
  }

  void on_watch_ended(Caller worker, const std::string& why) {
    job_.on_watch_ended(worker, why, clock_.now());
    perform_actions();
  }

  void perform_actions() {
    for (const Action& action : job_.take_actions()) std::visit([this](const auto& one) { perform(one); }, action);
    if (awaiting_survivors_ && !job_.has_survivors()) {
      awaiting_survivors_->set_value();
      awaiting_survivors_.reset();
    }
  }
  void perform(const Reply& reply) { door_.connections().send(reply.caller, reply.bytes); }
  void perform(const Watch& watch) { error_ports_.watch(watch.worker, watch.address); }
  void perform(const Unwatch& unwatch) { error_ports_.unwatch(unwatch.worker, unwatch.signal); }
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
    if (input != inputs_.end() && input->second.is_cut) return door_.connections().dismiss(dismiss.caller);
    inputs_.erase(dismiss.caller);
    door_.close(dismiss.caller);
  }

  Logger log_;
  std::size_t workers_;
  OnVerdict on_verdict_;
  EventLoop loop_;
  AwakeClock clock_;
  Job job_;
  Timer ticks_;
  ErrorPorts error_ports_;
  std::unordered_map<Caller, Input> inputs_;
  std::set<Caller> ungreeted_;
  /// Of the workers' prints.
  std::size_t unwritten_bytes_ = 0;
  bool has_met_native_worker_ = false;
  FrontDoor door_;
  std::optional<std::promise<void>> awaiting_survivors_;
};

}  // namespace
}  // namespace xgboost

std::unique_ptr<Service> serve_xgboost(const TrackerConfig& config, OnVerdict on_verdict) {
  return std::make_unique<xgboost::XgboostService>(config, std::move(on_verdict));
}

}  // namespace rallypoint
