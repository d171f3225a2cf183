#pragma once

#include <rallypoint/worker_settings.hpp>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/base/address.hpp"
#include "common/base/logger.hpp"
#include "common/base/time.hpp"
#include "common/settings/setting.hpp"

namespace rallypoint::detail {

enum class BackendKind { tracker, solo, in_memory, in_memory_nccl, federated };

struct TaskIdCandidate {
  std::string task_id{};
  /// The setting or variable it came from.
  std::string source{};
  /// A scheduler's own size variable. If it differs from the job's size, the id belongs to an outer job.
  std::optional<int> job_size{};
};

struct InMemoryConfig {
  int world_size = 1;
  int rank = 0;
  std::string group{};
};

struct FederatedConfig {
  Address server{};
  int world_size = 1;
  int rank = 0;
  std::string server_cert_path{};
  std::string client_key_path{};
  std::string client_cert_path{};
  bool plaintext = false;
};

/// A worker's settings, merged with the environment and the defaults, and checked.
struct WorkerConfig {
  BackendKind backend = BackendKind::solo;
  Address tracker{};
  /// Empty for none.
  std::string token{};
  /// Best first. If none fits, the worker makes up a unique id.
  std::vector<TaskIdCandidate> task_ids{};
  /// Names the launcher that started this process, if it keeps a connection to the tracker.
  std::string launcher{};
  /// Its number among its launcher's workers. Containers that share a network are one host, but number their own GPUs.
  std::optional<int> local_rank{};
  int attempt = 0;
  /// It is a Watcher's, which links to nobody.
  bool watches = false;
  Duration timeout = std::chrono::seconds(1800);
  Duration join_timeout = std::chrono::seconds(1800);
  /// Connection attempts in all; unset means until the deadline.
  std::optional<int> retry{};
  bool shared_memory = true;
  bool staged = false;
  /// Unset means automatic.
  std::optional<int> streams{};
  /// The addresses, interfaces or CIDRs to listen on; none means by route. Only streams use any but the first.
  std::vector<std::string> hosts{};
  PortRange ports{};
  std::optional<Advertised> advertise{};
  std::string nccl_path{};
  Logger log{};
  InMemoryConfig in_memory{};
  FederatedConfig federated{};
  /// May be empty.
  std::function<bool()> interrupted{};
  bool optional_receives = false;
  bool stacks = true;
  /// May be empty, and is unless `stacks`.
  std::function<std::vector<ThreadStack>()> read_stacks{};
};

/// Every worker setting, tied to the members of `settings`.
SettingsTable worker_table(WorkerSettings& settings);
WorkerConfig resolve(const WorkerSettings& settings);

/// `host:port` from DMLC_TRACKER_URI and DMLC_TRACKER_PORT, if they are set. Only one of them is an error.
std::optional<std::string> dmlc_tracker_from_environment();

}  // namespace rallypoint::detail
