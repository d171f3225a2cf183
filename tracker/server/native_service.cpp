#include <condition_variable>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "common/base/limits.hpp"
#include "common/base/log_queue.hpp"
#include "common/base/overloaded.hpp"
#include "common/protocol/frames.hpp"
#include "tracker/core/coordinator.hpp"
#include "tracker/server/listeners.hpp"
#include "tracker/server/port_demux.hpp"
#include "tracker/server/service.hpp"
#include "tracker/server/state_file.hpp"

namespace rallypoint::detail {
namespace {

std::optional<GenerationRecord> earlier_record(const TrackerConfig& config) {
  if (!config.resume || config.state_file.empty()) return {};
  return read_state_file(config.state_file);
}

/// Feeds the Coordinator from sockets and a clock, and performs its actions.
class NativeService final : public Service {
 public:
  NativeService(const TrackerConfig& config, OnVerdict on_verdict)
      : log_(config.log),
        state_file_(config.state_file),
        on_verdict_(std::move(on_verdict)),
        loop_(config.log),
        port_(loop_, config, [this] { return coordinator_.status(clock_.now()); },
              {[this](ConnectionId id, std::string_view bytes) { on_data(id, bytes); },
               [this](ConnectionId id, const std::string& reason) { on_close(id, reason); }}),
        coordinator_(config, outward_host(port_.listener()), earlier_record(config)),
        timer_(loop_) {
    if (!config.resume && !state_file_.empty()) write_state_file(state_file_, coordinator_.record());
    clock_.will_look_within(Coordinator::tick_period);
    tick();
    loop_.start();
  }

  ~NativeService() override { loop_.stop(); }

  Address address() const override { return port_.address(); }

  JobStatus status() override {
    JobStatus status;
    loop_.call([&] { status = coordinator_.status(clock_.now()); });
    return status;
  }

  void report_exit(std::string_view task_id, std::string_view how) override {
    loop_.call([&] {
      read_pending(coordinator_.connection_of(std::string(task_id)));
      coordinator_.on_exit(std::string(task_id), std::string(how), clock_.now());
      obey();
    });
  }

  JobStatus stop(const Failure& cancellation) override {
    loop_.call([&] {
      stopping_ = true;
      coordinator_.cancel(cancellation);
      obey();
    });
    std::unique_lock lock(mutex_);
    // A worker hangs up when it has the verdict. One that is frozen finds it in its socket when it wakes.
    all_have_heard_.wait_for(lock, std::chrono::milliseconds(500), [this] { return nobody_listens_; });
    lock.unlock();
    loop_.stop();
    return coordinator_.status(clock_.now());
  }

 private:
  struct Inbound {
    wire::FrameReader reader;
    bool is_admitted = false;
    bool is_dismissed = false;
  };

  void on_data(ConnectionId id, std::string_view bytes) {
    Inbound& inbound = inbound_[id];
    const bool is_stock_xgboost = !inbound.is_admitted && bytes.starts_with(wire::xgboost_greeting);
    if (is_stock_xgboost && !std::exchange(has_warned_of_xgboost_, true)) {
      log_.warning("a stock XGBoost worker connected; to serve those, start the tracker with protocol=xgboost");
    }
    while (!inbound.is_dismissed) {
      std::optional<wire::Message> message;
      try {
        message = inbound.reader.take(bytes, inbound.is_admitted ? limits::frame_bytes : limits::handshake_frame_bytes);
      } catch (const Error& error) {
        port_.close(id);
        return on_close(id, error.what());
      }
      if (!message) return;
      if (const auto* exited = std::get_if<wire::Exited>(&*message)) {
        const ConnectionId worker = coordinator_.connection_of(exited->task_id);
        if (worker != id) read_pending(worker);
      }
      coordinator_.on_message(id, *message, clock_.now());
      obey();
    }
  }

  void on_close(ConnectionId id, const std::string& reason) {
    inbound_.erase(id);
    coordinator_.on_closed(id, reason, clock_.now());
    obey();
  }

  /// Nobody is judged while their last words may be lying unread.
  void read_pending(ConnectionId id) {
    // Enough for all that a worker may have printed ahead of them.
    for (int reads = 0; reads < 32; ++reads) {
      Connection* connection = port_.connections().find(id);
      if (connection == nullptr || !connection->read_now()) return;
    }
  }

  void tick() {
    timer_.after(Coordinator::tick_period, [this] { tick(); });
    const Instant now = clock_.now();
    for (const ConnectionId id : coordinator_.overdue(now)) read_pending(id);
    coordinator_.on_tick(now);
    obey();
  }

  void show(const action::RelayPrint& print) {
    log_.print(print.text);
    log_.queue->when_written([this, post = loop_.mailbox(), id = print.from] {
      post([this, id] { port_.connections().send(id, wire::encode(wire::Printed{})); });
    });
  }

  void store(const GenerationRecord& record) const {
    try {
      write_state_file(state_file_, record);
    } catch (const Error& error) {
      if (!coordinator_.is_over()) throw;
      log_.warning(error.what());
    }
  }

  void obey() {
    try {
      perform(coordinator_.take_actions());
    } catch (const Error& error) {
      // What could not be stored must not be announced, or a later tracker would trust an old file.
      coordinator_.cancel(to_failure(error));
      perform(coordinator_.take_actions());
    }
    if (!stopping_ || coordinator_.has_listeners()) return;
    const std::lock_guard lock(mutex_);
    nobody_listens_ = true;
    all_have_heard_.notify_all();
  }

  void perform(const std::vector<action::OfTracker>& actions) {
    ConnectionTable& connections = port_.connections();
    for (const action::OfTracker& each : actions) {
      std::visit(Overloaded{
                     [&](const action::Send& send) { connections.send(send.to, wire::encode(send.message)); },
                     [&](const action::Admit& admit) {
                       inbound_.at(admit.id).is_admitted = true;
                       connections.admit(admit.id);
                     },
                     [&](const action::Dismiss& dismiss) {
                       if (inbound_.contains(dismiss.id)) inbound_.at(dismiss.id).is_dismissed = true;
                       connections.dismiss(dismiss.id);
                     },
                     [&](const action::Log& log) { log_.write(log.level, log.text); },
                     [&](const action::RelayPrint& print) { show(print); },
                     [&](const action::Save& save) { store(save.record); },
                     [&](const action::Verdict& verdict) { on_verdict_(verdict.failure); },
                 },
                 each);
    }
  }

  Logger log_;
  std::string state_file_;
  OnVerdict on_verdict_;
  EventLoop loop_;
  AwakeClock clock_;
  PortDemux port_;
  Coordinator coordinator_;
  Timer timer_;
  std::unordered_map<ConnectionId, Inbound> inbound_;
  bool has_warned_of_xgboost_ = false;
  bool stopping_ = false;

  std::mutex mutex_;
  std::condition_variable all_have_heard_;
  bool nobody_listens_ = false;
};

}  // namespace

std::unique_ptr<Service> serve_native(const TrackerConfig& config, OnVerdict on_verdict) {
  return std::make_unique<NativeService>(config, std::move(on_verdict));
}

}  // namespace rallypoint::detail
