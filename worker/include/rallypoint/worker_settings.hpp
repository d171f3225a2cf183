#pragma once

#include <rallypoint/types.hpp>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rallypoint {
inline namespace RP_RELEASE_NAMESPACE {

struct StackFrame {
  std::string file;
  int line = 0;
  std::string function;
  /// It is the user's code, and no library's. Errors quote the innermost such frame.
  bool is_own = false;
};

struct ThreadStack {
  std::string name;
  /// The innermost first.
  std::vector<StackFrame> frames;
};

/// What is left unset comes from RALLYPOINT_<NAME>, then from the aliases, then from the default.
/// docs/settings.md describes each one.
struct RP_API WorkerSettings {
  std::optional<std::string> tracker;
  std::optional<std::string> token;
  std::optional<std::string> token_file;
  std::optional<std::string> task_id;
  std::optional<int> attempt;
  std::optional<std::string> backend;
  std::optional<Seconds> timeout;
  std::optional<Seconds> join_timeout;
  std::optional<int> retry;
  std::optional<std::string> transport;
  std::optional<std::string> device_transport;
  /// 0 stands for `auto`.
  std::optional<int> streams;
  std::optional<std::string> host;
  std::optional<std::string> ports;
  std::optional<std::string> advertise;
  std::optional<std::string> nccl_path;
  std::optional<std::string> log_level;
  std::optional<bool> stacks;
  std::optional<bool> optional_receives;
  std::optional<int> in_memory_world_size;
  std::optional<int> in_memory_rank;
  std::optional<std::string> in_memory_group;
  std::optional<std::string> federated_server_address;
  std::optional<int> federated_world_size;
  std::optional<int> federated_rank;
  std::optional<std::string> federated_server_cert_path;
  std::optional<std::string> federated_client_key_path;
  std::optional<std::string> federated_client_cert_path;
  std::optional<bool> federated_plaintext;

  /// Asked on the calling thread, about 20 times a second, while a call waits. Answering true aborts the job and ends
  /// the call with `cancelled`. This is how a program with its own signal handler makes Ctrl-C work.
  std::function<bool()> interrupted;
  /// For a binding whose language can tell where its threads are; the one that does this rank's work comes first.
  /// It is called on a thread of its own when the tracker asks. It may block, so nothing waits for it, not even
  /// `leave`: it must own all that it uses.
  std::function<std::vector<ThreadStack>()> read_stacks;

  /// Reads a JSON object whose keys are settings or their aliases, such as `Tracker::worker_args()`.
  static WorkerSettings from_json(std::string_view json);
};

}  // namespace RP_RELEASE_NAMESPACE
}  // namespace rallypoint
