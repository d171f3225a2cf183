#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tracker/core/admission.hpp"
#include "tracker/core/duplicate_claims.hpp"
#include "tracker/core/generation.hpp"
#include "tracker/core/launchers.hpp"
#include "tracker/core/resumption.hpp"
#include "tracker/core/roster.hpp"
#include "tracker/core/split_brain_guard.hpp"

namespace rallypoint::detail {

/// The tracker's decisions, without I/O: events and the time go in, and actions come out.
/// coordinator.cpp follows the job's course, arrivals.cpp admits workers, departures.cpp learns how they end, and
/// recovery.cpp recovers.
class Coordinator {
 public:
  /// `earlier` is what the tracker that this one replaces had stored.
  Coordinator(TrackerConfig config, std::string outward_host, std::optional<GenerationRecord> earlier = {});

  void on_message(ConnectionId from, const wire::Message& message, Instant now);
  void on_closed(ConnectionId id, const std::string& reason, Instant now);
  /// At least every `tick_period`.
  void on_tick(Instant now);
  /// A report that names no process.
  void on_exit(const std::string& task_id, const std::string& how, Instant now);
  void cancel(const Failure& cause);
  std::vector<action::OfTracker> take_actions() { return std::exchange(out_.actions, {}); }

  static constexpr std::chrono::milliseconds tick_period{100};
  /// Those whom the next tick would declare lost. Their pending input should be read first.
  [[nodiscard]] std::vector<ConnectionId> overdue(Instant now) const;
  /// 0 if that task has none.
  [[nodiscard]] ConnectionId connection_of(const std::string& task_id);
  /// Whether a worker or a launcher has yet to hang up.
  [[nodiscard]] bool has_listeners() const;
  [[nodiscard]] bool is_over() const { return phase_ == Phase::succeeded || phase_ == Phase::failed; }
  [[nodiscard]] GenerationRecord record() const;
  [[nodiscard]] JobStatus status(Instant now) const;

 private:
  // The job's course.
  void on_member_message(Member& member, const wire::Message& message, Instant now);
  void on_heartbeat(Member& member, const wire::Heartbeat& heartbeat);
  void on_abort(Member& member, const wire::Abort& abort, Instant now);
  void on_join_timeout(Member& member, Duration limit, Instant now);
  void advance(Instant now);
  void form_generation(Instant now);
  void commit();
  void dismiss_outsiders();
  void save();
  void answer_once_saved(ConnectionId connection, wire::Message answer);
  void save_and_answer();
  void fail(const Failure& cause, Instant now);
  void end_with(const std::optional<Failure>& failure);
  [[nodiscard]] wire::Message verdict_for_launchers() const;
  void tell_all(const wire::Message& message);
  void send_away(ConnectionId connection, const Failure& cause);
  void log_last_calls(const Member& member);
  void enter(Phase phase, Instant now);
  [[nodiscard]] Failure incomplete_group(Duration limit);
  /// The job is over, or this attempt is.
  [[nodiscard]] bool is_decided() const { return is_over() || phase_ == Phase::retrying; }
  [[nodiscard]] bool is_live(const Member& member) const { return generation_ && member.rank && member.is_present(); }
  [[nodiscard]] bool is_overdue(const Member& member, Instant now) const;
  [[nodiscard]] Duration heartbeat_period() const;
  [[nodiscard]] Duration silence_limit() const;

  // Arrivals.
  void on_stranger(ConnectionId from, const wire::Message& message, Instant now);
  void welcome(ConnectionId connection, const wire::Nonces& nonces);
  void on_join(ConnectionId from, const wire::Join& join, const wire::Nonces& nonces, Instant now);
  void on_duplicates_message(ConnectionId from, const wire::Message& message);
  void open_attempt(int attempt, Instant now);
  void place(Applicant applicant, Instant now);
  /// For a member that has come back on a new connection.
  [[nodiscard]] bool keeps_its_place(const Member& member) const;
  void readmit(Member& member, ConnectionId connection, Instant now);
  [[nodiscard]] std::optional<std::string> make_room(const wire::Join& join);
  void refuse(const Applicant& applicant, const std::string& reason);
  void refuse_duplicate(const Applicant& applicant);
  void refuse_duplicates(Instant now);

  // Departures.
  void on_leave(Member& member, const wire::Leave& leave, Instant now);
  void note_leave(Member& member, const wire::Leave& leave, Instant now);
  void judge_disconnected(Member& member, Instant now);
  void look_for_losses(Instant now);
  void await_exit(Member& member, Instant now);
  void look_at(Member& member, Instant now);
  void give_up_on(Member& silent, const std::string& what, Instant now);
  void lose(Member& member, const std::string& what, Instant now, bool may_come_back = false);
  void evict(Member& member);
  void evict_the_silent(Instant now);
  /// Its process has ended, as `what` says, and no other will come.
  void end_task(const std::string& task_id, const std::string& what, Instant now);
  void on_launcher_message(const std::string& launcher, const wire::Message& message, Instant now);
  void on_relayed_leave(const std::string& launcher, const wire::RelayedLeave& relayed, Instant now);
  /// Whether the launcher may start the task again.
  bool on_exit_report(const std::string& launcher, const wire::Exited& report, Instant now);
  [[nodiscard]] bool is_anothers(const Member& member, const std::string& launcher) const;
  [[nodiscard]] bool awaits_exit_of(const Member& member) const;

  // Recovery.
  void end_generation(Failure cause, bool recoverable, Instant now);
  void count_link_failure(const Failure& cause, Instant now);
  void await_next_generation(Instant now);
  [[nodiscard]] int replacements_to_expect() const;
  [[nodiscard]] std::string explain_shortage(Duration waited) const;
  void resume(Instant now);
  void take_over(const Resumption::Group& group, Instant now);
  void fail_if_no_survivor_returns(Instant now);

  TrackerConfig config_;
  action::Outbox out_;
  Admission admission_;
  std::string job_;
  Roster roster_;
  DuplicateClaims duplicate_claims_;
  Launchers launchers_{out_};
  SplitBrainGuard split_brain_guard_;
  /// While the phase is `resuming`.
  std::optional<Resumption> resumption_;
  std::optional<Generation> generation_;

  Phase phase_ = Phase::gathering;
  /// Unset until somebody arrives.
  std::optional<Instant> phase_start_;
  /// When a member last came back on a new connection. While they keep coming, those still away are not given up.
  Instant last_return_{};
  int generation_number_ = -1;
  std::uint64_t probes_ = 0;
  int attempt_ = 0;
  int attempts_opened_ = 0;
  int restarts_ = 0;
  /// To launchers. A process that dies before it joins counts here, and not in `restarts_`.
  int restarts_granted_ = 0;
  int link_failures_in_a_row_ = 0;
  std::uint64_t last_link_failure_call_ = 0;
  Instant generation_start_{};
  /// A survivor that had not called `rejoin` at the last look. Until it has, the others' calls complete nothing.
  std::string straggler_;
  bool checkpointed_ = false;
  bool committed_ = false;
  /// Why the newest generation, the attempt or the job ended.
  std::optional<Failure> cause_;
  std::vector<action::Send> unsaved_answers_;
  std::vector<EndedGeneration> ended_;
  int histories_logged_ = 0;
  bool has_logged_lingering_ = false;
};

}  // namespace rallypoint::detail
