#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/federated/messages.hpp"
#include "common/protocol/attendance.hpp"
#include "common/protocol/diagnosis.hpp"
#include "tracker/federated/round.hpp"
#include "tracker/server/service.hpp"

namespace rallypoint::detail::federated {

/// Where a call came from. A rank belongs to the connection on which it was first used.
struct PartyOrigin {
  Address connection{};
  /// From its certificate.
  std::vector<std::string> names{};

  bool operator==(const PartyOrigin&) const = default;
};

/// The decisions of a federated server, without I/O or a clock. Events go in, and work comes out.
///
/// Our own parties join, beat and leave. A stock XGBoost client only makes collective calls: it joins with the first,
/// and leaves by closing its connection.
class Coordinator {
 public:
  using Actions = std::vector<std::function<void()>>;

  Coordinator(TrackerConfig config, OnVerdict on_verdict);

  void on_call(const PartyOrigin& caller, rpc::Message message, const rpc::Respond& respond, Instant now);
  /// Bytes of any kind have arrived on this connection.
  void on_heard(const Address& connection, Instant now);
  /// Nothing shows whether bytes come on this connection. Only a party that sends heartbeats can then be found silent.
  void on_unobserved(const Address& connection, Instant now);
  void on_closed(const Address& connection, Instant now);
  void on_exit(std::string_view task_id, std::string_view how);
  void on_tick(Instant now);
  /// Does nothing once the job has ended.
  void fail(const Failure& cause);

  /// Reductions, answers and log lines, to be done in order and under no lock.
  Actions take_actions() { return std::exchange(actions_, {}); }
  [[nodiscard]] JobStatus status(Instant now) const;
  [[nodiscard]] bool holds_rank(const Address& connection) const;
  /// Whether every party that is still there has been sent the verdict.
  [[nodiscard]] bool has_told_everyone() const;
  [[nodiscard]] bool serves_stock_clients() const { return !parties_.empty() && parties_.begin()->second.is_stock; }
  [[nodiscard]] Duration heartbeat_period() const;

 private:
  struct Party {
    WorkerId who{};
    PartyOrigin caller{};
    bool is_stock = false;
    /// Its gRPC has closed a connection that was long unused, and will open another for the next call.
    bool idle_disconnected = false;
    int pid = 0;
    WorkerState state = WorkerState::joined;
    Activity activity{};
    Instant last_heard{};
    Instant entered_call{};
    bool knows_verdict = false;
    /// Its open heartbeat, if any.
    rpc::Respond heartbeat{};
    Instant heartbeat_due{};
    /// Of its printed lines. The log's thread counts them down, and may outlive the server.
    std::shared_ptr<std::atomic<std::size_t>> unwritten_bytes = std::make_shared<std::atomic<std::size_t>>();
    /// The answer to its newest print, while too much is unwritten.
    rpc::Respond held_print{};

    [[nodiscard]] bool is_present() const { return state != WorkerState::left && state != WorkerState::lost; }
    /// Between its calls, a stock client's gRPC looks at its connection only every five seconds.
    [[nodiscard]] Duration grace() const { return std::chrono::seconds(is_stock ? 10 : 0); }
  };

  [[nodiscard]] std::optional<std::string> find_objection(const PartyOrigin& caller, const rpc::Message& message,
                                                          const RequestDetails& details) const;
  void admit(const PartyOrigin& caller, const rpc::Message& message, const RequestDetails& details, Instant now);
  void check_silence(Party& party, Instant now);
  void on_control(Party& party, rpc::Method method, const RequestDetails& details, const rpc::Respond& respond,
                  Instant now);
  void on_print(Party& party, std::string_view text, const rpc::Respond& respond);
  void release_print(Party& party);
  void on_contribution(Party& party, Contribution contribution, Instant now);
  void close_round(std::optional<Round>& slot);
  void on_unreadable(const PartyOrigin& caller, rpc::Method method, const rpc::Respond& respond);
  void depart(Party& party);
  void lose(Party& party, std::string_view how);

  void check_departures();
  [[nodiscard]] Failure explain_disagreement(const Round& round) const;
  [[nodiscard]] Failure explain_wait(int rank, Duration limit) const;
  [[nodiscard]] std::vector<RankSnapshot> snapshots() const;
  [[nodiscard]] Attendance attendance() const;
  [[nodiscard]] bool is_waiting(int rank) const;
  [[nodiscard]] bool has_ended() const { return phase_ == Phase::succeeded || phase_ == Phase::failed; }

  void send_reply(rpc::Respond respond);
  void send_failure(rpc::Respond respond, const Failure& failure, bool to_stock);
  void send_verdict(Party& party, rpc::Respond respond);
  void log(LogLevel level, std::string text);

  TrackerConfig config_;
  OnVerdict on_verdict_;
  Phase phase_ = Phase::gathering;
  std::optional<Failure> failure_;
  /// Whether all parties have called `finish`.
  bool is_committed_ = false;
  std::optional<Instant> first_arrival_;
  /// By rank.
  std::map<int, Party> parties_;
  /// By sequence number. A round that has been completed stays, empty, until all before it have been.
  std::map<std::uint64_t, std::optional<Round>> rounds_;
  std::uint64_t oldest_round_ = 0;
  Instant last_round_closed_{};
  Actions actions_;
};

}  // namespace rallypoint::detail::federated
