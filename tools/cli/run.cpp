#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "console.hpp"
#include "json.hpp"
#include "parent.hpp"
#include "placement.hpp"
#include "relay.hpp"
#include "supervisor.hpp"

namespace rallypoint::cli {
namespace {

using namespace std::chrono_literals;

int usable_cpus() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
}

/// How often the other nodes look for node 0. It grows with them, because each answer lists every worker.
Seconds polling_period(const Placement& placement) { return std::max<Seconds>(250ms, placement.nodes * 20ms); }

void require_shared_token(const TrackerSettings& settings, const Placement& placement) {
  if (settings.protocol == "federated") {
    throw UsageError("federated parties start their own workers; serve them with rallypoint tracker");
  }
  if (token_is_given(settings) || settings.no_token == true || settings.protocol == "xgboost") return;
  throw UsageError(
      fmt::format("the job's {} nodes (from {}) need the same token. Make one for each job:\n"
                  "  (umask 077; head -c 24 /dev/urandom | base64 > job.token)\n"
                  "and give it to every node, with --token-file job.token or in RALLYPOINT_TOKEN",
                  placement.nodes, placement.nodes_from));
}

/// `run` on one node.
class Node {
 public:
  Node(const RunOptions& options, TrackerSettings settings, Placement placement)
      : options_(options), settings_(std::move(settings)), placement_(std::move(placement)) {}

  Supervisor::Outcome host_tracker() {
    if (placement_.tracker) {
      if (!settings_.host) settings_.host = address_to_bind(placement_.tracker->host);
      if (!settings_.port) settings_.port = placement_.tracker->port;
      if (!settings_.advertise) settings_.advertise = placement_.tracker->text();
    } else if (!settings_.host) {
      settings_.host = "127.0.0.1";
    }
    Tracker tracker(settings_);
    Job job(tracker, settings_, placement_.local_workers(), events_);
    Supervisor::Outcome outcome = supervise(job, tracker.worker_env());
    if (options_.parent) tell_parent(*options_.parent, "status", tracker.status());
    return outcome;
  }

  Supervisor::Outcome join_tracker(const HostAndPort& address) {
    std::optional<Job> job;
    if (const auto signal = attach(job, address)) return {.status = 128 + *signal};
    Environment environment{{"RALLYPOINT_TRACKER", address.text()},
                            {"DMLC_TRACKER_URI", address.host},
                            {"DMLC_TRACKER_PORT", std::to_string(address.port)},
                            {"DMLC_NUM_WORKER", std::to_string(placement_.workers)}};
    if (settings_.token_file) {
      environment["RALLYPOINT_TOKEN_FILE"] = *settings_.token_file;
    } else if (settings_.no_token != true) {
      for (const char* name : {"RALLYPOINT_TOKEN", "RALLYPOINT_TOKEN_FILE"}) {
        if (const auto value = variable(name)) environment[name] = *value;
      }
    }
    return supervise(*job, environment);
  }

 private:
  [[nodiscard]] bool recovers() const {
    return settings_.max_restarts > 0 || settings_.min_workers.value_or(placement_.workers) < placement_.workers;
  }

  /// Returns early, with its number, if a signal asks us to end.
  std::optional<int> pause(Seconds time) {
    for (const auto deadline = after(time); !has_passed(deadline);) {
      if (const auto signal = events_.wait(deadline); signal && signal->asks_to_end()) return signal->number;
    }
    return {};
  }

  /// Waits for node 0, or returns the number of a signal that asks us to end.
  std::optional<int> attach(std::optional<Job>& job, const HostAndPort& address) {
    const RemoteTracker tracker(address.text(), settings_);
    const Seconds limit = join_timeout_of(settings_);
    const Deadline deadline = limit > 0s ? Deadline(after(limit)) : std::nullopt;
    Deadline notice = after(3s);
    for (Seconds delay = 10ms;; delay = std::min(2 * delay, polling_period(placement_))) {
      try {
        check_same_job(parse_status(tracker.status(1s)));
        job.emplace(tracker, placement_.local_workers(), events_);
        return {};
      } catch (const Error& error) {
        if (error.code() != ErrorCode::tracker_lost || has_passed(deadline)) throw;
        if (has_passed(notice)) {
          say(fmt::format("waiting for node 0 at {}: {}", address.text(), error.what()));
          notice.reset();
        }
      }
      if (const auto signal = pause(delay)) return signal;
    }
  }

  void check_same_job(const JobView& job) const {
    if (settings_.job_name && !job.name.empty() && job.name != harmless(*settings_.job_name)) {
      throw std::runtime_error(
          fmt::format("this node belongs to the job \"{}\", but node 0 runs \"{}\"; one of them is left over from an "
                      "earlier job, or else give both the same --job-name",
                      harmless(*settings_.job_name), job.name));
    }
    if (job.expected != placement_.workers) {
      throw UsageError(fmt::format("-n is {} here and {} on node 0; on every node it is the whole job's size",
                                   placement_.workers, job.expected));
    }
    if (job.failed()) throw std::runtime_error("the job failed: " + job.failure);
  }

  Supervisor::Outcome supervise(Job& job, const Environment& job_environment) {
    Environment environment = environment_for_children(job_environment);
    environment.emplace("PYTHONUNBUFFERED", "1");
    // Checkpoints are compared, and a pickled set of strings comes in the order of their hashes.
    if (recovers()) environment.emplace("PYTHONHASHSEED", "0");
    environment.emplace("OMP_NUM_THREADS", std::to_string(std::max(1, usable_cpus() / placement_.local_workers())));
    Relay relay;
    Supervisor supervisor({.workers = placement_.workers,
                           .first_task = placement_.first_task(),
                           .tasks = placement_.local_workers(),
                           .max_restarts = settings_.max_restarts.value_or(0),
                           .recovers = recovers(),
                           .hosts_tracker = placement_.node_rank == 0,
                           .grace = Seconds(options_.grace_seconds),
                           .patience = silence_limit_of(settings_),
                           .start = [&](int task) { return start_worker(task, job, environment, relay); },
                           .remark = [&](std::string line) { remark(std::move(line), relay); }},
                          job, children_, events_);
    Supervisor::Outcome outcome = supervisor.run();
    Events::end_even_if_blocked(supervisor.interruption());
    if (!relay.finish() && outcome.status == exit_success) outcome.status = exit_job_failed;
    return outcome;
  }

  void remark(std::string line, Relay& relay) const {
    if (options_.parent) return tell_parent(*options_.parent, "warning", line);
    relay.remark(std::move(line));
  }

  pid_t start_worker(int task, const Job& job, Environment environment, Relay& relay) {
    const std::string id = std::to_string(task);
    for (const auto& [name, value] : job.worker_env(id)) environment[name] = value;
    environment["RALLYPOINT_LOCAL_RANK"] = std::to_string(task - placement_.first_task());
    if (settings_.protocol == "xgboost") environment["DMLC_TASK_ID"] = id;
    if (settings_.protocol == "federated") environment["RALLYPOINT_FEDERATED_RANK"] = id;

    const std::size_t width = std::to_string(placement_.workers - 1).size();
    const std::string prefix = options_.no_prefix ? "" : fmt::format("[{:>{}}] ", task, width);
    const File output = relay.open(STDOUT_FILENO, prefix);
    const File errors = relay.open(STDERR_FILENO, prefix);
    // Workers are background process groups, which the kernel stops when they read the terminal.
    const bool gets_input = task == 0 && isatty(STDIN_FILENO) == 0;
    return children_.start({.command = options_.command,
                            .environment = std::move(environment),
                            .input = gets_input ? STDIN_FILENO : no_input_.get(),
                            .output = output.get(),
                            .errors = errors.get()});
  }

  const RunOptions& options_;
  TrackerSettings settings_;
  Placement placement_;
  Events events_;
  Children children_;
  File no_input_{open("/dev/null", O_RDONLY | O_CLOEXEC), "cannot open /dev/null"};
};

}  // namespace

int run(const RunOptions& options) {
  TrackerSettings settings = parse_settings(options.settings);
  const Placement placement = place(options, settings.workers);
  settings.workers = placement.workers;
  if (options.command.empty()) throw UsageError("say what to run, as in: rallypoint run -n 4 -- ./train");
  if (placement.nodes > 1) require_shared_token(settings, placement);
  if (!settings.job_name && placement.nodes > 1) settings.job_name = schedulers_job_name();
  if (!options.parent) share_output_with_log();
  Node node(options, settings, placement);
  const Supervisor::Outcome outcome =
      placement.node_rank > 0 && placement.tracker ? node.join_tracker(*placement.tracker) : node.host_tracker();
  // The tracker and the relay have ended by now, so nothing can push the cause off the end of the output.
  for (const std::string& line : outcome.report)
    options.parent ? tell_parent(*options.parent, "report", line) : say(line);
  return outcome.status;
}

}  // namespace rallypoint::cli
