#include <fmt/format.h>

#include <atomic>
#include <mutex>
#include <utility>

#include "worker/backend/calling_thread.hpp"
#include "worker/control/tracker_client.hpp"
#include "worker/core/call_progress.hpp"

namespace rallypoint::detail {
namespace {

using Stage = Session::Stage;
using SymptomKind = wire::Symptom::Kind;

/// The caller's side of a worker: runs calls on the engine, and takes what goes wrong to the TrackerClient.
class TrackerBackend final : public Backend {
 public:
  explicit TrackerBackend(const WorkerConfig& config)
      : Backend(config, {}),
        client_(config_, [this](auto /*questions*/) { return activity(); }, [this] { interrupt(); }) {
    clock_.will_look_within(wait_slice);
    enter_generation();
  }

  std::optional<Failure> failure() const override { return client_.failure(); }
  bool can_rejoin() const override { return client_.await(&Session::can_rejoin, {}); }

  WorkerId who() override {
    WorkerId self;
    client_.tell([&](Session& session, Instant /*now*/) { self = session.who(); });
    return self;
  }

  Activity activity() const override {
    Activity activity = calls_.activity();
    const std::lock_guard lock(engine_mutex_);
    activity.stalled = call_is_stalled_;
    activity.bytes_sent = earlier_.bytes_sent;
    activity.bytes_received = earlier_.bytes_received;
    activity.time_waiting = earlier_.time_waiting;
    if (engine_) engine_->add_traffic(activity);
    return activity;
  }

  void perform(Operation& operation) override {
    as_call(operation, [&] { engine_->perform(operation); });
  }

  std::optional<std::string> relay_nccl_id(Operation& operation, const DeviceOffer& offer) override {
    std::optional<std::string> id;
    as_call(operation, [&] {
      client_.tell([&](Session& session, Instant now) { session.offer(offer, now); });
      await_answer([&](const Session& session) { return (id = session.nccl_id()).has_value(); });
    });
    return id;
  }

  void finish(Operation& operation) override {
    as_call(operation, [&] {
      client_.tell([](Session& session, Instant now) { session.finish(now); });
      await_answer(&Session::has_finished);
    });
  }

  void print(std::string_view text) override {
    while (!client_.await(&Session::can_print, wait_slice)) caller_.raise_if_interrupted();
    bool was_sent = false;
    client_.tell([&](Session& session, Instant /*now*/) { was_sent = session.print(std::string(text)); });
    if (was_sent) return;
    client_.flush();
    config_.log.print(fmt::format("[{}] {}", membership_.rank, text));
  }

  void set_stalled(bool stalled) override {
    if (device_is_stalled_.exchange(stalled) != stalled) report_stalls();
  }

  void note_checkpoint() override {
    if (std::exchange(has_noted_checkpoint_, true)) return;
    client_.tell([](Session& session, Instant /*now*/) { session.note_checkpoint(); });
  }

  Failure fail(const Failure& cause) noexcept override {
    client_.tell([&](Session& session, Instant now) { session.abort(cause, now); });
    client_.await([](const Session& session) { return session.failure() || session.stage() == Stage::left; }, forever);
    return failure().value_or(cause);
  }

  void rejoin() override {
    ask_to_rejoin();
    enter_generation();
  }

  void leave() override {
    client_.tell([](Session& session, Instant now) { session.leave(now); });
    client_.await([](const Session& session) { return session.stage() == Stage::left; }, forever);
    close_engine();
    client_.flush();
    raise_if_failed();
  }

  /// The countdown of the current call, which also tells the tracker when that stalls.
  bool has_run_out() {
    const Instant now = clock_.now();
    if (!progress_) progress_.emplace(timeout_, now - wait_slice);
    const Activity traffic = activity();
    progress_->look(now, traffic.bytes_sent + traffic.bytes_received);
    if (progress_->has_timed_out()) return true;
    if (progress_->is_stalled() != call_is_stalled_.exchange(progress_->is_stalled())) report_stalls();
    return false;
  }

 private:
  template <class Body>
  void as_call(Operation& operation, const Body& body) {
    if (failure()) raise_verdict();
    calls_.enter(operation.call);
    timeout_ = operation.timeout;
    guarded(body);
    calls_.complete();
    end_wait();
  }

  template <class Body>
  void guarded(const Body& body) {
    progress_.reset();
    try {
      body();
    } catch (const PeerFault& fault) {
      const bool disagreed = fault.kind == PeerFault::Kind::disagreed;
      report({.kind = disagreed ? SymptomKind::disagreement : SymptomKind::link_broken,
              .peer = fault.peer,
              .detail = fault.cause ? fault.cause->message : fault.detail},
             fault.cause);
      raise_verdict();
    } catch (const Error&) {
      if (failure()) close_engine();
      throw;
    }
  }

  /// Returns once there is a verdict, the tracker's or else our own.
  void report(const wire::Symptom& symptom, const std::optional<Failure>& relayed_cause = {}) {
    client_.tell([&](Session& session, Instant now) { session.report(symptom, now, relayed_cause); });
    client_.await([](const Session& session) { return session.failure().has_value(); }, forever);
  }

  // The links stay open until there is a verdict, or our neighbours would report us as the cause.
  [[noreturn]] void raise_verdict() {
    close_engine();
    raise(*failure());
  }

  void await_answer(const TrackerClient::Query& answered) {
    const auto has_ended = [&](const Session& session) { return answered(session) || session.failure(); };
    if (!caller_.wait(*this, [&] { return client_.await(has_ended, wait_slice); })) time_out();
    if (!client_.await(answered, {})) raise(*failure());
  }

  [[noreturn]] void time_out() {
    report({.kind = SymptomKind::call_timeout, .limit = timeout_});
    raise(*failure());
  }

  void end_wait() {
    if (progress_ && call_is_stalled_.exchange(false)) report_stalls();
  }

  void report_stalls() {
    client_.tell(
        [&](Session& session, Instant /*now*/) { session.note_stalls(call_is_stalled_ || device_is_stalled_); });
  }

  /// Waits for a generation and starts its engine, for as long as losses on the way can be absorbed.
  void enter_generation() {
    while (true) {
      const auto has_formed = [](const Session& session) {
        return session.stage() == Stage::running || session.failure();
      };
      while (!client_.await(has_formed, config_.interrupted ? wait_slice : forever)) caller_.raise_if_interrupted();
      try {
        return start_engine();
      } catch (const Error& error) {
        if (!failure()) fail(to_failure(error));
        if (!can_rejoin()) throw;
      }
      ask_to_rejoin();
    }
  }

  void ask_to_rejoin() {
    close_engine();
    calls_.start_generation();
    call_is_stalled_ = device_is_stalled_ = false;
    client_.tell([](Session& session, Instant now) { session.rejoin(now); });
  }

  void start_engine() {
    std::optional<Failure> cause;
    Placement placement;
    std::vector<PeerSocket> links;
    client_.tell([&](Session& session, Instant /*now*/) {
      cause = session.failure();
      if (cause) return;
      const wire::Assignment& assignment = session.assignment();
      placement = assignment.placement;
      links = client_.take_links();
      membership_ = {placement.rank,        placement.world_size,  assignment.local_rank, placement.local_world_size,
                     assignment.generation, session.who().task_id, session.who().host,    assignment.checkpointed,
                     session.recovers()};
    });
    if (cause) raise(*cause);
    const auto check_progress = [this] {
      if (!caller_.may_wait_longer(*this)) time_out();
    };
    std::unique_ptr<Engine> engine = make_socket_engine(placement, std::move(links), check_progress, config_.log);
    {
      const std::lock_guard lock(engine_mutex_);
      engine_ = std::move(engine);
    }
    timeout_ = config_.join_timeout;
    guarded([this] { engine_->start(); });
    end_wait();
  }

  void close_engine() {
    if (!engine_) return;
    // Heartbeats look at the engine's sockets, so it goes out of their sight before those close.
    Activity totals = activity();
    std::unique_lock lock(engine_mutex_);
    earlier_ = std::move(totals);
    const std::unique_ptr<Engine> engine = std::move(engine_);
    lock.unlock();
    engine->close(failure());
  }

  void interrupt() {
    const std::lock_guard lock(engine_mutex_);
    if (engine_) engine_->interrupt();
  }

  CallingThread caller_{*this, config_};
  /// Only the calling thread changes the engine, so it reads without the lock.
  mutable std::mutex engine_mutex_;
  std::unique_ptr<Engine> engine_;
  Activity earlier_;
  Duration timeout_ = forever;
  AwakeClock clock_;
  /// Made at the first look at a call, so that a short one reads no clock.
  std::optional<CallProgress> progress_;
  std::atomic<bool> call_is_stalled_{};
  std::atomic<bool> device_is_stalled_{};
  bool has_noted_checkpoint_ = false;
  /// Last: its thread reads the members above.
  TrackerClient client_;
};

}  // namespace

std::unique_ptr<Backend> join_tracker(const WorkerConfig& config) { return std::make_unique<TrackerBackend>(config); }

}  // namespace rallypoint::detail
