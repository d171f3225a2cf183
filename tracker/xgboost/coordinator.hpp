#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/protocol/attendance.hpp"
#include "tracker/core/actions.hpp"
#include "tracker/core/job_status.hpp"
#include "tracker/settings/tracker_config.hpp"
#include "tracker/xgboost/launchers.hpp"
#include "tracker/xgboost/wire.hpp"

namespace rallypoint::detail::xgboost {

// A worker goes by the id of the connection that brought its start.

struct Reply {
  ConnectionId caller = 0;
  std::string bytes{};
};
/// A worker that is waiting for its rank then raises an error.
using action::Dismiss;
using action::Verdict;
/// Connects to a worker's error port and holds the connection in silence. XGBoost has no heartbeats, so the end of
/// that connection is the only sign of its death. It must stay open until the worker has finalized, or that fails.
struct WatchErrorPort {
  ConnectionId worker = 0;
  Address address{};
};
/// Sends one of wire.hpp's signals on that connection, and closes it.
struct ReleaseErrorPort {
  ConnectionId worker = 0;
  std::string_view signal = release_signal;
};
/// A worker's line for the log.
struct Print {
  std::string text{};
};
using Action = std::variant<Reply, Dismiss, WatchErrorPort, ReleaseErrorPort, Print, Verdict>;

/// Decides everything about a job of stock XGBoost workers, without I/O: events and the time go in, and actions come
/// out of `take_actions`. Each attempt is one round of `workers` starts.
class Coordinator {
 public:
  /// A process's exit can overtake its shutdown command, which travels on another connection. This is how long an
  /// unfinished command from its host can put off the judgement.
  static constexpr std::chrono::seconds overtaking_time{2};

  Coordinator(TrackerConfig config, Instant now);

  /// `dialled` is the address at which the caller has reached us.
  void on_call(ConnectionId caller, std::string host, std::string dialled = {});
  void on_request(ConnectionId caller, const WorkerRequest& request, Instant now);
  /// The connection has closed, other than by a Dismiss.
  void on_hangup(ConnectionId caller, Instant now);
  void on_watch_failed(ConnectionId worker, std::string_view why);
  void on_watch_ended(ConnectionId worker, std::string_view why, Instant now);
  /// From a caller that speaks in Rallypoint's frames.
  void on_launcher_message(ConnectionId caller, const wire::Message& message, Instant now);
  /// From a scheduler, which gives no exit status.
  void on_exit_reported(std::string_view task_id, std::string_view how, Instant now);
  void on_tick(Instant now);
  void cancel(const Failure& cancellation);

  [[nodiscard]] std::vector<Action> take_actions();
  [[nodiscard]] JobStatus status(Instant now) const;
  /// Whether a worker of a failed round may yet call to finalize.
  [[nodiscard]] bool has_survivors() const;

 private:
  struct Worker {
    ConnectionId caller = 0;
    WorkerId who{};
    int port = 0;
    int error_port = 0;
    WorkerState state = WorkerState::joined;
    /// The connection that brought its shutdown. It stays open until the worker has no more use for its error port.
    ConnectionId shutdown_connection = 0;
    /// Empty unless its error port could not be reached.
    std::string watch_problem{};
    /// A connection from its host has ended before it brought a command.
    bool was_cut_off = false;
    /// A shutdown has come that is either its own or its predecessor's.
    bool may_have_left = false;

    [[nodiscard]] bool is_active() const { return state == WorkerState::linking || state == WorkerState::running; }
  };

  /// The end of a process, which has yet to be judged.
  struct Exit {
    enum class Status { unknown, succeeded, failed };
    /// 0 for a task that has joined under another id.
    ConnectionId worker = 0;
    WorkerId who{};
    std::string how{};
    Instant since{};
    Status status = Status::unknown;
  };

  struct OpenCall {
    std::string host{};
    std::string dialled{};
    bool has_sent_command = false;
  };

  void admit(ConnectionId caller, const WorkerRequest& start, Instant now);
  [[nodiscard]] std::optional<std::string_view> objection_to(const WorkerId& newcomer);
  void form_group(Instant now);
  [[nodiscard]] const std::string& reachable_host(const Worker& member) const;
  void on_command(ConnectionId caller, const WorkerRequest& request, Instant now);
  void withdraw(ConnectionId worker);
  [[nodiscard]] Failure explain_deadline() const;
  /// Ends the job too, unless another attempt may come.
  void fail_attempt(const Failure& cause, Instant now);
  void fail_job(const Failure& cause);
  void interrupt_members(const Failure& cause);
  void dismiss(ConnectionId caller);

  // In coordinator_departures.cpp.
  void on_attach(ConnectionId caller, const wire::Attach& attach, Instant now);
  /// Whether a process that has ended under this id was one that we refused.
  [[nodiscard]] bool claim_refusal(std::string_view task_id);
  void on_task_ended(std::string_view task_id, std::string_view how, Exit::Status status, Instant now);
  void note(Exit exit);
  void judge(Instant now);
  /// Counts its member as having left, if that is what it shows.
  bool is_harmless(const Exit& exit);
  void judge_first_exit(Instant now);
  void judge_silence(Instant now);
  [[nodiscard]] bool has_pending_command(const Worker& member) const;
  [[nodiscard]] bool all_have_finalized(Instant now) const;
  [[nodiscard]] wire::Message verdict_for_launchers() const;
  void tell(ConnectionId launcher, const wire::Message& message);

  [[nodiscard]] Worker* find_member(ConnectionId caller);
  [[nodiscard]] Worker* find_task(std::string_view task_id);
  [[nodiscard]] std::ptrdiff_t count(WorkerState state) const;
  [[nodiscard]] Attendance attendance() const;
  [[nodiscard]] bool has_group() const { return phase_ == Phase::linking || phase_ == Phase::running; }
  [[nodiscard]] bool has_ended() const { return phase_ == Phase::succeeded || phase_ == Phase::failed; }
  [[nodiscard]] bool may_retry() const { return attempt_ + 1 < config_.max_attempts; }

  TrackerConfig config_;
  std::string id_;
  Instant started_;
  Launchers launchers_;
  Phase phase_ = Phase::gathering;
  int attempt_ = 0;
  int generation_ = 0;
  /// In order of arrival, and then of rank.
  std::vector<Worker> members_;
  /// Members of earlier attempts that are still alive, and have not finalized.
  std::vector<Worker> predecessors_;
  std::map<ConnectionId, OpenCall> open_calls_;
  /// Our own host, as a worker on another has reached it.
  std::string outward_host_;
  /// Earliest first: the later ones may only be its victims.
  std::vector<Exit> exits_;
  /// When a member was last heard.
  Instant last_heard_{};
  std::optional<Instant> first_leave_;
  /// For all to arrive, to link up or to follow the first that left, or for the next attempt to begin.
  std::optional<Instant> deadline_;
  std::vector<EndedGeneration> ended_generations_;
  std::optional<Failure> failure_;
  bool has_refused_ = false;
  /// Refused workers whose exits have not been reported.
  int refusals_ = 0;
  std::vector<Action> actions_;
};

}  // namespace rallypoint::detail::xgboost
