#include <mutex>
#include <utility>

#include "worker/backend/backend.hpp"
#include "worker/control/control_line.hpp"

namespace rallypoint {
namespace {

using Stage = Session::Stage;
using TroubleKind = wire::Trouble::Kind;

constexpr std::chrono::milliseconds stall_time{250};

/// The caller's side of a worker: runs calls on the engine, and takes what goes wrong to the control line.
class TrackerBackend final : public Backend {
 public:
  explicit TrackerBackend(WorkerConfig config)
      : config_(std::move(config)), line_(config_, [this] { return activity(); }, [this] { interrupt(); }) {
    enter_generation();
  }

  const Membership& membership() const override { return membership_; }
  std::optional<Failure> failure() const override { return line_.failure(); }
  bool can_rejoin() const override { return line_.await(&Session::can_rejoin, {}); }

  Activity activity() const override {
    Activity activity = calls_.activity();
    const std::lock_guard lock(engine_mutex_);
    activity.bytes_sent = earlier_.bytes_sent;
    activity.bytes_received = earlier_.bytes_received;
    activity.time_waiting = earlier_.time_waiting;
    if (engine_) engine_->add_traffic(activity);
    return activity;
  }

  void perform(Request& request) override {
    as_call(request, [&] { engine_->perform(request); });
  }

  std::optional<std::string> relay_nccl_id(Request& request, const DeviceOffer& offer) override {
    std::optional<std::string> id;
    as_call(request, [&] {
      line_.tell([&](Session& session, Instant now) { session.offer(offer, now); });
      await_answer([&](const Session& session) { return (id = session.nccl_id()).has_value(); });
    });
    return id;
  }

  void finish(Request& request) override {
    as_call(request, [&] {
      line_.tell([](Session& session, Instant now) { session.finish(now); });
      await_answer(&Session::has_finished);
    });
  }

  void print(std::string_view text) override {
    line_.tell([&](Session& session, Instant /*now*/) { session.print(std::string(text)); });
    line_.flush();
  }

  void note_checkpoint() override {
    if (std::exchange(has_noted_checkpoint_, true)) return;
    line_.tell([](Session& session, Instant /*now*/) { session.note_checkpoint(); });
  }

  Failure fail(const Failure& cause) noexcept override {
    line_.tell([&](Session& session, Instant now) { session.abort(cause, now); });
    // The session has a shorter limit of its own; this one is for a log sink that calls us on the session's thread.
    line_.await([](const Session& session) { return session.failure() || session.stage() == Stage::left; },
                std::chrono::seconds(10));
    return failure().value_or(cause);
  }

  void rejoin() override {
    ask_to_rejoin();
    enter_generation();
  }

  void leave() override {
    line_.tell([](Session& session, Instant now) { session.leave(now); });
    line_.await([](const Session& session) { return session.stage() == Stage::left; }, forever);
    close_engine();
    if (const std::optional<Failure> cause = failure()) raise(*cause);
  }

 private:
  /// What `watch` remembers of the call that it was last called in.
  struct Wait {
    std::uint64_t call = 0;
    AwakeClock clock{};
    std::uint64_t bytes_moved = 0;
    Duration last_progress{};
    bool is_reported = false;
  };

  template <class Body>
  void as_call(Request& request, const Body& body) {
    if (failure()) raise_verdict();
    calls_.enter(request.call);
    timeout_ = request.timeout;
    ++calls_watched_;
    guarded(body);
    calls_.complete();
    if (wait_.call == calls_watched_) end_stall();
  }

  template <class Body>
  void guarded(const Body& body) {
    try {
      body();
    } catch (const PeerFault& fault) {
      const bool disagreed = fault.kind == PeerFault::Kind::disagreed;
      complain({.kind = disagreed ? TroubleKind::disagreement : TroubleKind::link_broken,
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
  void complain(const wire::Trouble& trouble, const std::optional<Failure>& hearsay = {}) {
    line_.tell([&](Session& session, Instant now) {
      session.complain(trouble, hearsay ? *hearsay : session.guess_at(trouble), now);
    });
    line_.await([](const Session& session) { return session.failure().has_value(); }, forever);
  }

  // The links stay open until there is a verdict, or our neighbours would report us as the cause.
  [[noreturn]] void raise_verdict() {
    close_engine();
    raise(*failure());
  }

  void await_answer(const ControlLine::Query& answered) {
    while (!line_.await([&](const Session& session) { return answered(session) || session.failure(); }, wait_slice))
      watch();
    if (!line_.await(answered, {})) raise(*failure());
  }

  void check_interruption() {
    if (!config_.interrupted || !config_.interrupted()) return;
    Who who;
    line_.tell([&](Session& session, Instant /*now*/) { who = session.who(); });
    fail(blame(ErrorCode::aborted, who, "was interrupted"));
    raise(blame(ErrorCode::cancelled, who, "was interrupted"));
  }

  void watch() {
    if (const std::optional<Failure> cause = failure()) raise(*cause);
    if (wait_.call != calls_watched_) wait_ = {.call = calls_watched_};
    wait_.clock.will_look_within(wait_slice);
    const Duration waited = wait_slice + wait_.clock.now().time_since_epoch();
    if (waited >= timeout_) {
      complain({.kind = TroubleKind::call_timeout, .limit = timeout_});
      raise(*failure());
    }
    const Activity now = activity();
    if (const std::uint64_t moved = now.bytes_sent + now.bytes_received;
        std::exchange(wait_.bytes_moved, moved) != moved) {
      wait_.last_progress = waited - wait_slice;
      end_stall();
    }
    if (waited - wait_.last_progress >= stall_time && !std::exchange(wait_.is_reported, true)) report_stall(true);
    check_interruption();
  }

  void end_stall() {
    if (std::exchange(wait_.is_reported, false)) report_stall(false);
  }

  void report_stall(bool stalled) {
    line_.tell([&](Session& session, Instant /*now*/) { session.set_stalled(stalled); });
  }

  /// Waits for a generation and starts its engine, for as long as losses on the way can be absorbed.
  void enter_generation() {
    while (true) {
      const auto has_formed = [](const Session& session) {
        return session.stage() == Stage::running || session.failure();
      };
      while (!line_.await(has_formed, config_.interrupted ? wait_slice : forever)) check_interruption();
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
    line_.tell([](Session& session, Instant now) { session.rejoin(now); });
  }

  void start_engine() {
    std::optional<Failure> cause;
    Placement placement;
    std::vector<PeerSocket> links;
    line_.tell([&](Session& session, Instant /*now*/) {
      cause = session.failure();
      if (cause) return;
      const wire::Assignment& assignment = session.assignment();
      placement = assignment.placement;
      links = line_.take_links();
      membership_ = {placement.rank,        placement.world_size,  assignment.local_rank, placement.local_world_size,
                     assignment.generation, session.who().task_id, session.who().host,    assignment.checkpointed};
    });
    if (cause) raise(*cause);
    std::unique_ptr<Engine> engine = make_socket_engine(placement, std::move(links), [this] { watch(); }, config_.log);
    {
      const std::lock_guard lock(engine_mutex_);
      engine_ = std::move(engine);
    }
    timeout_ = config_.join_timeout;
    ++calls_watched_;
    guarded([this] { engine_->start(); });
    end_stall();
  }

  void close_engine() {
    if (!engine_) return;
    engine_->close(failure());
    Activity totals = activity();
    const std::lock_guard lock(engine_mutex_);
    earlier_ = std::move(totals);
    engine_.reset();
  }

  void interrupt() {
    const std::lock_guard lock(engine_mutex_);
    if (engine_) engine_->interrupt();
  }

  WorkerConfig config_;
  Membership membership_;
  /// Only the calling thread changes the engine, so it reads without the lock.
  mutable std::mutex engine_mutex_;
  std::unique_ptr<Engine> engine_;
  Activity earlier_;
  Duration timeout_ = forever;
  std::uint64_t calls_watched_ = 0;
  Wait wait_;
  bool has_noted_checkpoint_ = false;
  /// Last: its thread reads the members above.
  ControlLine line_;
};

}  // namespace

std::unique_ptr<Backend> join_tracker(const WorkerConfig& config) { return std::make_unique<TrackerBackend>(config); }

}  // namespace rallypoint
