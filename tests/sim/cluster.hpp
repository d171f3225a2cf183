#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "tests/sim/network.hpp"
#include "tracker/core/coordinator.hpp"
#include "worker/core/session.hpp"

/// The real Coordinator and Sessions on a simulated clock and network. The data plane is a model: a call sends one
/// message on each link, and completes when those of the peers have come and every rank has entered the same call.
namespace rallypoint::sim {

inline constexpr std::string_view job_token = "a token for the simulator";

/// What a worker's program does.
struct Program {
  std::string task_id{};
  std::string token{job_token};
  int attempt = 0;
  int steps = 4;
  /// At this step, if at all.
  int makes_odd_call_at = -1;
  int aborts_at = -1;
  int hangs_at = -1;
  /// How long it computes after `restore`, and after a failure before it calls `rejoin`.
  Duration loading_time{};
  Duration time_to_rejoin{};
  /// Random if empty.
  std::string host{};
};

struct Process {
  Program program{};
  /// Stands still while the process is frozen.
  Instant clock{};
  std::optional<Session> session{};
  std::shared_ptr<Cable> cable{};
  std::shared_ptr<Cable> parked{};
  bool has_exited = false;
  bool is_frozen = false;
  bool is_isolated = false;

  int generation = -1;
  int rank = 0;
  bool has_linked = false;
  bool is_leaving = false;
  int step = 0;
  Instant busy_until{};
  std::optional<Instant> rejoins_at{};
  Instant call_start{};
  bool is_stalled = false;
  Activity activity{};
  /// What `join` or a call threw at last.
  std::optional<Failure> error{};
  bool has_succeeded = false;
};

class Cluster {
 public:
  Cluster(TrackerConfig config, std::uint64_t seed);

  Process& start(Program program);
  void kill(Process& process);
  void isolate(Process& process);
  /// Of the links that `process` has now, the first goes silent or is reset. Returns the other end, if there is one.
  Process* break_a_link(const Process& process, bool silently);
  void send_junk(const wire::Message& message);
  void kill_tracker();
  void start_tracker(bool resume);

  void advance(Duration duration);
  [[nodiscard]] JobStatus status() const { return tracker_->status(tracker_clock_); }

  Dice dice;
  Duration call_timeout = 8s;
  Duration longest_delay = 60ms;
  bool is_tracker_frozen = false;
  std::list<Process> processes;
  /// The outer one is empty until the tracker has decided.
  std::optional<std::optional<Failure>> verdict;
  /// Invariants that were seen broken on the way.
  std::vector<std::string> violations;
  /// What the tracker logged.
  std::string transcript;

 private:
  struct Group {
    std::map<int, Process*> members;
    /// Each rank's calls, from which the others' links read.
    std::map<int, std::vector<Call>> calls;
    /// By rank: how many calls it had completed when it closed its links.
    std::map<int, std::size_t> closed;
    std::map<std::pair<int, int>, bool> broken_links_are_silent;
    std::optional<Instant> superseded;
    std::map<std::size_t, Instant> first_entered;
    /// The newest checkpoint among its members. Each has it only once its own `restore`, the first call, is complete.
    int restored_step = 0;
  };

  Instant arrival() { return now_ + dice.up_to(longest_delay); }
  void step_tracker();
  void obey_orders();
  void step_process(Process& process);
  void receive(Process& process, const std::shared_ptr<Cable>& cable);
  void run_errands(Process& process);
  void hang_up(std::shared_ptr<Cable>& cable);
  void enter_group(Process& process, const wire::Assignment& assignment);
  void close_links(Process& process);

  // The modelled program and data plane.
  void run_program(Process& process);
  void link_up(Process& process);
  void start_call(Process& process);
  void continue_call(Process& process);
  bool exchange(Process& process, LinkTraffic& link);
  void complete_call(Process& process);
  void complete_restore(Process& process);
  static void complain(Process& process, const wire::Trouble& trouble);
  bool can_talk(const Process& one, const Process& other);

  TrackerConfig config_;
  Instant now_{};
  Instant tracker_clock_{};
  Instant next_tick_{};
  std::optional<Coordinator> tracker_;
  std::map<ConnectionId, std::shared_ptr<Cable>> cables_;
  ConnectionId next_id_ = 1;
  /// By attempt and generation.
  std::map<std::pair<int, int>, Group> groups_;
  Group& group_of(const Process& process) { return groups_[{process.program.attempt, process.generation}]; }
};

}  // namespace rallypoint::sim
