#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tracker/core/admission.hpp"
#include "tracker/core/generation.hpp"
#include "tracker/core/roster.hpp"

namespace rallypoint {

/// The tracker's decisions, without I/O: events and the time go in, and orders come out.
/// coordinator.cpp follows the job's course, arrivals.cpp seats workers, and regrouping.cpp recovers.
class Coordinator {
 public:
  Coordinator(TrackerConfig config, std::string outward_host);

  void on_message(ConnectionId from, const wire::Message& message, Instant now);
  void on_closed(ConnectionId id, const std::string& reason, Instant now);
  /// At least every `tick_period`.
  void on_tick(Instant now);
  void on_exit(const std::string& task_id, const std::string& how, Instant now);
  void cancel(const Failure& cause);
  std::vector<order::Any> take_orders() { return std::exchange(out_.orders, {}); }

  static constexpr std::chrono::milliseconds tick_period{100};
  /// Those whom the next tick would declare lost. Their pending input should be read first.
  [[nodiscard]] std::vector<ConnectionId> overdue(Instant now) const;
  /// 0 if that task has none.
  [[nodiscard]] ConnectionId connection_of(const std::string& task_id);
  /// Whether a worker has yet to hang up.
  [[nodiscard]] bool has_listeners() const;
  [[nodiscard]] JobStatus status(Instant now) const;

 private:
  /// A worker that has proved the token, and has no place yet.
  struct Applicant {
    ConnectionId connection;
    wire::Join join;
    /// Sent to the holder of its task id.
    std::uint64_t probe = 0;
  };

  // The job's course.
  void on_member_message(Member& member, const wire::Message& message, Instant now);
  void on_heartbeat(Member& member, const wire::Heartbeat& heartbeat);
  void on_abort(Member& member, const wire::Abort& abort, Instant now);
  void on_leave(Member& member, const wire::Leave& leave, Instant now);
  void on_join_timeout(Member& member, Duration limit, Instant now);
  void lose(Member& member, const std::string& what, Instant now);
  void advance(Instant now);
  void form_generation();
  void succeed();
  void fail(const Failure& cause, Instant now);
  void end_with(const std::optional<Failure>& failure);
  void tell_all(const wire::Message& message);
  void send_away(ConnectionId connection, const Failure& cause);
  void log_last_calls(const Member& member);
  void enter(Phase phase, Instant now);
  [[nodiscard]] Failure incomplete_group(Duration limit) const;
  [[nodiscard]] bool is_over() const { return phase_ == Phase::succeeded || phase_ == Phase::failed; }
  [[nodiscard]] bool is_live(const Member& member) const { return generation_ && member.rank && member.is_present(); }
  [[nodiscard]] bool is_overdue(const Member& member, Instant now) const;
  [[nodiscard]] Duration heartbeat_period() const;

  // Arrivals.
  void on_join(ConnectionId from, const wire::Join& join, const wire::Nonces& nonces, Instant now);
  void open_attempt(int attempt, Instant now);
  void place(Applicant applicant, Instant now);
  void readmit(Member& member, ConnectionId connection, Instant now);
  [[nodiscard]] std::optional<std::string> make_room(const wire::Join& join);
  void turn_down(const Applicant& applicant, const std::string& reason);
  void settle_rivalry(const Member& holder, std::uint64_t probe_answered);
  void place_rivals(const std::string& task_id, Instant now);

  // Recovery.
  void end_generation(Failure cause, bool might_pass, Instant now);
  void count_link_failure(const Failure& cause, Instant now);
  void regroup(Instant now);
  [[nodiscard]] int replacements_to_expect() const;
  [[nodiscard]] std::string explain_shortage(Duration waited) const;
  void resume(Instant now);
  void despair_of_veterans(Instant now);
  [[nodiscard]] Failure no_majority(Duration limit) const;
  void replay_deferred(Instant now);

  TrackerConfig config_;
  order::Outbox out_;
  Admission admission_;
  std::string job_;
  Roster roster_;
  /// Those who want the task id of a worker that may still be alive.
  std::multimap<std::string, Applicant> rivals_;
  /// They hold no place, and are in the status only so that their launcher ends them.
  std::map<std::string, WorkerStatus> frozen_before_start_;
  std::optional<Generation> generation_;

  Phase phase_ = Phase::gathering;
  /// Unset until somebody arrives.
  std::optional<Instant> phase_start_;
  int generation_number_ = -1;
  std::uint64_t probes_ = 0;
  int attempt_ = 0;
  int attempts_opened_ = 0;
  int restarts_ = 0;
  int link_failures_in_a_row_ = 0;
  std::uint64_t last_link_failure_call_ = 0;
  Instant generation_start_{};
  /// A survivor that had not called `rejoin` at the last look. Until it has, the others' calls complete nothing.
  std::string straggler_;
  /// When a resumed tracker that only fresh workers have come to will tell them so.
  std::optional<Instant> state_lost_at_;
  bool checkpointed_ = false;
  bool committed_ = false;
  /// Why the newest generation, the attempt or the job ended.
  std::optional<Failure> cause_;
  std::vector<EndedGeneration> ended_;
  int histories_logged_ = 0;
  /// What workers said to a replacement tracker before it knew their group.
  std::vector<std::pair<std::string, wire::Message>> deferred_;
};

}  // namespace rallypoint
