#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "common/protocol/handshake.hpp"
#include "worker/settings/worker_config.hpp"

namespace rallypoint {

/// What the worker's core wants done.
namespace errand {

/// Connect to the tracker. A connection that is still open is kept, unused, until the new one is welcomed: closing it
/// would tell a tracker that had only paused that we are dead.
struct Dial {};
struct HangUp {};
struct Send {
  wire::Message message;
};
/// On the connection that went silent, if it is still open: the tracker may only have paused.
struct SendAnyway {
  wire::Message message;
};
struct LinkUp {
  wire::Assignment assignment;
  wire::Welcome terms;
};
/// Wake the caller, and give up linking.
struct Interrupt {};
struct Log {
  LogLevel level;
  std::string text;
};

/// For the log sink, when there is no tracker to show it.
struct Print {
  std::string text;
};

using Any = std::variant<Dial, HangUp, Send, SendAnyway, LinkUp, Interrupt, Log, Print>;

}  // namespace errand

/// A worker's dealings with the tracker, without I/O: events and the time go in, and errands come out.
/// session.cpp follows the worker's part in the job, and session_line.cpp keeps the connection up.
class Session {
 public:
  enum class Stage { joining, linking, running, failed, left };

  /// `self` describes this process; the session adds the task id, the proof and the history.
  Session(WorkerConfig config, wire::Join self, std::function<Activity()> activity, Instant now);

  // From the network.
  void on_connected(Instant now);
  /// The connection, or the attempt to make it, has ended.
  void on_disconnected(const std::string& reason, Instant now);
  void on_message(const wire::Message& message, Instant now);
  void on_verdict(const wire::Failed& failed);
  void on_linked(int generation);
  void on_tick(Instant now);
  /// Before the Challenge is passed on.
  void set_address(std::string address) { self_.address = std::move(address); }

  // From the caller.
  /// Asks the tracker for the cause of a symptom. Without an answer, `guess` stands.
  void complain(wire::Trouble trouble, Failure guess, Instant now);
  void abort(const Failure& cause, Instant now);
  void set_stalled(bool stalled);
  void print(std::string text);
  void note_checkpoint();
  void offer(DeviceOffer offer, Instant now);
  void finish(Instant now);
  /// Does nothing unless `can_rejoin`.
  void rejoin(Instant now);
  void leave(Instant now);

  std::vector<errand::Any> take_errands() { return std::exchange(errands_, {}); }
  /// When `on_tick` has something to do.
  [[nodiscard]] Instant next_deadline() const;

  [[nodiscard]] Stage stage() const { return stage_; }
  [[nodiscard]] const std::optional<Failure>& failure() const { return failure_; }
  [[nodiscard]] bool can_rejoin() const { return stage_ == Stage::failed && can_rejoin_; }
  [[nodiscard]] bool has_finished() const { return finished_; }
  [[nodiscard]] const wire::Assignment& assignment() const { return assignment_; }
  /// The answer to the newest `offer`.
  [[nodiscard]] const std::optional<std::string>& nccl_id() const { return nccl_id_; }
  [[nodiscard]] Who who() const;
  [[nodiscard]] Who who_is(int peer) const;
  /// A link failure as we would tell it without the tracker's help.
  [[nodiscard]] Failure guess_at(const wire::Trouble& trouble) const;

 private:
  enum class Line { resting, dialing, greeting, proving, up, closed };
  static constexpr Instant never = Instant::max();

  // The connection.
  void dial();
  void on_challenge(const wire::Challenge& challenge);
  void on_welcome(const wire::Welcome& welcome, Instant now);
  void on_refusal(const std::string& reason);
  void lose_line(const std::string& reason, Instant now);
  void close_line();
  void send(wire::Message message);
  void send_last_words(wire::Message message);
  void send_heartbeat();
  [[nodiscard]] Failure unreachable_tracker(ErrorCode code, const std::string& how_long) const;

  // The job.
  void on_assignment(const wire::Assignment& assignment);
  void on_start();
  void on_goodbye(const wire::Goodbye& goodbye);
  void ask(wire::Message request, Instant now);
  void await_verdict(wire::Message report, Failure guess, Instant now);
  void settle_for_guess();
  void fail(Failure cause, bool can_rejoin);
  void ask_to_rejoin();
  [[nodiscard]] bool is_forming() const { return stage_ == Stage::joining || stage_ == Stage::linking; }
  [[nodiscard]] Instant tracker_deadline() const;

  WorkerConfig config_;
  wire::Join self_;
  std::function<Activity()> activity_;
  std::vector<errand::Any> errands_;

  Line line_ = Line::resting;
  wire::Nonces nonces_;
  /// Set once a tracker has proved itself.
  std::optional<wire::Welcome> terms_;
  int dials_ = 0;
  std::string last_problem_ = "no answer yet";
  bool has_warned_ = false;
  /// The end of the rest, of the handshake's time, or of the silence that we put up with.
  Instant line_deadline_ = never;
  Instant next_heartbeat_ = never;
  /// Since when we have needed a tracker and not had one, if we do.
  Instant needed_since_{};
  std::uint64_t probe_ = 0;

  Stage stage_ = Stage::joining;
  Instant join_deadline_;
  wire::Assignment assignment_{.generation = -1};
  wire::History history_;
  bool stalled_ = false;
  bool finished_ = false;
  bool leaving_ = false;
  std::optional<std::string> nccl_id_;
  /// What we are waiting for the tracker to answer. It is sent again on each new connection.
  std::optional<wire::Message> request_;
  /// Why our generation ended, for a tracker that may not know.
  std::optional<wire::Abort> untold_;
  std::optional<Failure> guess_;
  Instant answer_deadline_ = never;
  std::optional<Failure> failure_;
  bool can_rejoin_ = false;
};

}  // namespace rallypoint
