#pragma once

#include <future>

#include "common/base/log_queue.hpp"
#include "tracker/server/port_demux.hpp"
#include "tracker/server/service.hpp"

namespace rallypoint::detail {

/// A Service whose port, clock and coordinator all live on one event loop. A subclass passes its protocol's events to
/// the coordinator, and then calls `act`. Its constructor ends with `start`, and its destructor stops the loop.
class PortService : public Service {
 public:
  [[nodiscard]] Address address() const final { return port_.address(); }

  JobStatus status() final {
    JobStatus status;
    loop_.call([&] { status = current_status(); });
    return status;
  }

  void report_exit(std::string_view task_id, std::string_view how) final {
    loop_.call([&] { on_exit(std::string(task_id), std::string(how)); });
  }

  JobStatus stop(const Failure& cancellation) final {
    std::future<void> workers_gone;
    loop_.call([&] {
      workers_gone = workers_gone_.emplace().get_future();
      cancel(cancellation);
      act();
    });
    workers_gone.wait_for(grace_period);
    loop_.stop();
    return current_status();
  }

 protected:
  explicit PortService(const TrackerConfig& config)
      : log_(config.log),
        loop_(log_),
        ticks_(loop_),
        port_(loop_, config, std::bind_front(&PortService::current_status, this),
              {std::bind_front(&PortService::on_data, this), std::bind_front(&PortService::on_close, this)},
              std::bind_front(&PortService::ask_for_stacks, this)) {}

  void start(Duration tick_period) {
    clock_.will_look_within(tick_period);
    ticks_.every(tick_period, [this] { on_tick(); });
    on_tick();
    loop_.start();
  }

  void act() {
    perform_actions();
    if (workers_gone_ && !has_workers()) std::exchange(workers_gone_, {})->set_value();
  }

  /// Logs a worker's text, and calls `on_written` on the loop once the log has taken it.
  void print(std::string_view text, const EventLoop::Callback& on_written) {
    log_.print(text);
    log_.queue->when_written([post = loop_.mailbox(), on_written] { post(on_written); });
  }

  Logger log_;
  EventLoop loop_;
  AwakeClock clock_;
  Timer ticks_;
  PortDemux port_;

 private:
  /// A native worker hangs up when it has the verdict; a frozen one finds it in its socket when it wakes. A stock
  /// XGBoost worker that finds no tracker when it finalizes retries for seconds, and hides its real error behind that.
  static constexpr std::chrono::milliseconds grace_period{500};

  virtual void on_data(ConnectionId id, std::string_view bytes) = 0;
  virtual void on_close(ConnectionId id, const std::string& reason) = 0;
  virtual void on_exit(const std::string& task_id, const std::string& how) = 0;
  virtual void on_tick() = 0;
  virtual void cancel(const Failure& cancellation) = 0;
  virtual void perform_actions() = 0;
  virtual JobStatus current_status() = 0;
  virtual PortDemux::PendingStatus ask_for_stacks() { return std::bind_front(&PortService::current_status, this); }
  /// Whether `stop` has anyone to wait for.
  [[nodiscard]] virtual bool has_workers() const = 0;

  std::optional<std::promise<void>> workers_gone_;
};

}  // namespace rallypoint::detail
