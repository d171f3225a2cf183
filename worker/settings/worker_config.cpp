#include "worker/settings/worker_config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "common/settings/token.hpp"

namespace rallypoint::detail {
namespace {

struct Scheduler {
  std::string_view rank;
  std::string_view size;
};

/// Inner launchers first: torchrun or mpirun may run inside a Slurm job.
constexpr std::array<Scheduler, 6> schedulers{{
    {"DMLC_TASK_ID", "DMLC_NUM_WORKER"},
    {"RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    {"JOB_COMPLETION_INDEX", ""},
}};

std::optional<int> job_size(const Scheduler& scheduler) { return to_whole_number(environment_text(scheduler.size)); }

// Otherwise each of N processes would compute its share alone, and report success.
void expect_no_larger_job(const Setting& task_id) {
  const auto reject = [](std::string_view sign) {
    reject_argument(
        fmt::format("{}, but no tracker is named; start the job under `rallypoint run` or `rallypoint tracker`, pass "
                    "RALLYPOINT_TRACKER on to it, or set backend=solo to run alone",
                    sign));
  };
  for (const Scheduler& scheduler : schedulers) {
    if (job_size(scheduler) > 1) reject(fmt::format("{} is {}", scheduler.size, *job_size(scheduler)));
  }
  // Our launchers give the size under DMLC's name.
  if (task_id.is_set() && job_size(schedulers.front()) != 1) reject(task_id.source + " is set");
  for (const Scheduler& scheduler : schedulers) {
    // A batch script has a SLURM_PROCID too, but is no task of a step.
    const bool is_alone = job_size(scheduler) == 1 || (scheduler.rank == "SLURM_PROCID" && !job_size(scheduler));
    if (!is_alone && !environment_text(scheduler.rank).empty()) reject(fmt::format("{} is set", scheduler.rank));
  }
}

/// Completes a copy of the settings, and applies the rules that involve several of them.
class WorkerResolver {
 public:
  explicit WorkerResolver(WorkerSettings settings) : settings_(std::move(settings)), table_(worker_table(settings_)) {
    table_.complete();
  }

  WorkerConfig config() {
    WorkerConfig config{.backend = backend(),
                        .task_ids = task_ids(),
                        .attempt = *settings_.attempt,
                        .timeout = to_limit(*settings_.timeout),
                        .join_timeout = to_limit(*settings_.join_timeout),
                        .shared_memory = settings_.transport != "tcp",
                        .staged = settings_.device_transport == "staged",
                        .streams = streams(),
                        .hosts = hosts(),
                        .ports = parse_ports(*settings_.ports, source(settings_.ports)),
                        .nccl_path = settings_.nccl_path.value_or(""),
                        .log = {to_log_level(*settings_.log_level)},
                        .interrupted = settings_.interrupted,
                        .optional_receives = *settings_.optional_receives,
                        .stacks = *settings_.stacks,
                        .read_stacks = *settings_.stacks ? settings_.read_stacks : nullptr};
    for (const Setting& row : table_.rows) {
      const std::string typo = misspelt_variable_for(row, table_);
      if (typo.empty()) continue;
      config.log.warning(
          fmt::format("{} is no setting; did you mean RALLYPOINT_{}?", printable(typo), upper_case(row.name)));
    }
    if (settings_.retry) config.retry = std::max(*settings_.retry, 1);
    if (settings_.advertise) config.advertise = advertised(config.ports);
    if (config.backend == BackendKind::tracker) {
      config.tracker = tracker();
      config.token = read_token(table_.of(&settings_.token), table_.of(&settings_.token_file));
      read_launchers_variables(config);
    } else if (config.backend == BackendKind::federated) {
      config.federated = federated();
    } else if (config.backend != BackendKind::solo) {
      config.in_memory = in_memory();
    }
    return config;
  }

 private:
  template <class Value>
  const std::string& source(std::optional<Value>& member) const {
    return table_.of(&member).source;
  }

  template <class Value>
  const Value& required(std::optional<Value>& member, std::string_view remedy = "set it") const {
    if (!member) reject_argument(fmt::format("backend {} needs {}; {}", *settings_.backend, source(member), remedy));
    return *member;
  }

  BackendKind backend() {
    if (!settings_.backend) settings_.backend = implied_backend();
    const std::string& name = *settings_.backend;
    if (name == "solo") return BackendKind::solo;
    if (name == "federated") return BackendKind::federated;
    if (name == "in-memory") return BackendKind::in_memory;
    return name == "in-memory-nccl" ? BackendKind::in_memory_nccl : BackendKind::tracker;
  }

  /// The backend whose meeting point is named most directly.
  std::string_view implied_backend() {
    using Sign = std::pair<const Setting*, std::string_view>;
    std::array signs{Sign{&table_.of(&settings_.tracker), "tracker"},
                     Sign{&table_.of(&settings_.federated_server_address), "federated"},
                     Sign{&table_.of(&settings_.in_memory_world_size), "in-memory"}};
    std::ranges::stable_sort(signs, {}, [](const Sign& sign) { return sign.first->origin; });
    const Setting& first = *signs[0].first;
    const Setting& second = *signs[1].first;
    if (first.is_set() && first.origin == second.origin) {
      reject_argument(fmt::format("both {} and {} are set; keep one, or set backend", first.source, second.source));
    }
    if (first.is_set()) return signs[0].second;
    // Half of another backend's settings must not pass for a wish to run alone.
    if (settings_.in_memory_rank || settings_.in_memory_group) return "in-memory";
    if (dmlc_tracker_from_environment()) return "tracker";
    if (settings_.federated_world_size || settings_.federated_rank) return "federated";
    if (const std::string typo = misspelt_variable_for(table_.of(&settings_.tracker), table_); !typo.empty()) {
      reject_argument(fmt::format("{} is set, but no tracker is named; spell it RALLYPOINT_TRACKER", printable(typo)));
    }
    expect_no_larger_job(table_.of(&settings_.task_id));
    return "solo";
  }

  Address tracker() {
    if (!settings_.tracker) settings_.tracker = dmlc_tracker_from_environment();
    return parse_address(required(settings_.tracker, "set it to host:port"), source(settings_.tracker));
  }

  std::vector<TaskIdCandidate> task_ids() {
    if (table_.of(&settings_.task_id).origin < Origin::alias) return {{*settings_.task_id, source(settings_.task_id)}};
    std::vector<TaskIdCandidate> candidates;
    for (const Scheduler& scheduler : schedulers) {
      std::optional<std::string> task_id;
      Setting variable{.member = &task_id, .most = limits::task_id_bytes};
      variable.assign(environment_text(scheduler.rank), Origin::alias, scheduler.rank);
      if (task_id) candidates.push_back({*task_id, variable.source, job_size(scheduler)});
    }
    return candidates;
  }

  bool overrides(std::optional<std::string>& member, std::string_view variable) const {
    return table_.of(&member).origin == Origin::given && member != environment_text(variable);
  }

  void read_launchers_variables(WorkerConfig& config) {
    // Its launcher would never report the end of a task that the program has named itself.
    if (overrides(settings_.task_id, "RALLYPOINT_TASK_ID")) return;
    std::optional<std::string> launcher;
    Setting{.name = "launcher", .member = &launcher, .most = 64}.complete();
    config.launcher = launcher.value_or("");
    if (overrides(settings_.tracker, "RALLYPOINT_TRACKER")) return;
    Setting{.name = "local_rank", .member = &config.local_rank, .most = limits::workers - 1}.complete();
  }

  [[nodiscard]] std::optional<int> streams() const { return settings_.streams == 0 ? std::nullopt : settings_.streams; }

  std::vector<std::string> hosts() {
    std::optional<std::vector<std::string>> listed;
    Setting{.member = &listed}.assign(settings_.host.value_or(""), Origin::given, {});
    std::vector<std::string> hosts = listed.value_or(std::vector<std::string>{});
    const auto reject = [&](std::string_view why) {
      reject_argument(
          fmt::format("{} is {}; {}", source(settings_.host), in_quotes(shortened(*settings_.host, 80)), why));
    };
    if (std::ranges::any_of(hosts, &std::string::empty)) reject("expected a name on each side of every comma");
    const int most = streams().value_or(limits::streams);
    if (std::ssize(hosts) > most) {
      reject(fmt::format("each interface needs a stream, and {} allows only {}", source(settings_.streams), most));
    }
    if (hosts.size() > 1 && settings_.advertise) reject("with advertise, peers can reach only one interface");
    return hosts;
  }

  Advertised advertised(PortRange listened) {
    Advertised result = parse_advertised(*settings_.advertise, source(settings_.advertise));
    const int width = result.ports.last - result.ports.first;
    if (width != 0 && width != listened.last - listened.first) {
      reject_argument(fmt::format("{} is {}, but {} is {}; a range of ports must map onto one of the same length",
                                  source(settings_.advertise), in_quotes(*settings_.advertise), source(settings_.ports),
                                  in_quotes(*settings_.ports)));
    }
    return result;
  }

  int rank_within(std::optional<int>& rank, int world_size) const {
    if (world_size == 1 && !rank) return 0;
    if (required(rank) >= world_size) {
      reject_argument(fmt::format("{} is {}; expected a rank from 0 to {}", source(rank), *rank, world_size - 1));
    }
    return *rank;
  }

  InMemoryConfig in_memory() {
    const int world_size = required(settings_.in_memory_world_size);
    return {world_size, rank_within(settings_.in_memory_rank, world_size), settings_.in_memory_group.value_or("")};
  }

  FederatedConfig federated() {
    FederatedConfig config{.server = parse_address(required(settings_.federated_server_address, "set it to host:port"),
                                                   source(settings_.federated_server_address)),
                           .world_size = required(settings_.federated_world_size),
                           .plaintext = *settings_.federated_plaintext};
    // Launchers number their tasks, and know nothing of federated_rank.
    for (const TaskIdCandidate& candidate : task_ids()) {
      const std::optional<int> number = to_whole_number(candidate.task_id);
      const bool fits = number >= 0 && candidate.job_size.value_or(config.world_size) == config.world_size;
      if (fits && !settings_.federated_rank) settings_.federated_rank = number;
    }
    config.rank = rank_within(settings_.federated_rank, config.world_size);

    const auto path = [&](std::optional<std::string>& member) -> std::string {
      if (!config.plaintext) return required(member, "set it, or ask for federated_plaintext to do without TLS");
      if (member) reject_argument(fmt::format("both {} and federated_plaintext are set; keep one", source(member)));
      return {};
    };
    config.server_cert_path = path(settings_.federated_server_cert_path);
    config.client_key_path = path(settings_.federated_client_key_path);
    config.client_cert_path = path(settings_.federated_client_cert_path);
    return config;
  }

  WorkerSettings settings_;
  SettingsTable table_;
};

}  // namespace

WorkerConfig resolve(const WorkerSettings& settings) { return WorkerResolver(settings).config(); }

}  // namespace rallypoint::detail
