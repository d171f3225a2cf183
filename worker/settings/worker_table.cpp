#include "worker/settings/worker_config.hpp"

#include <fmt/format.h>

#include "common/base/address.hpp"
#include "common/base/limits.hpp"
#include "common/settings/token.hpp"

namespace rallypoint::detail {
namespace {

/// The one alias that comes in two halves.
struct DmlcTracker {
  std::optional<std::string> host;
  std::optional<int> port;

  void add_to(SettingsTable& table) {
    table.rows.push_back(
        {.name = "dmlc_tracker_uri", .member = &host, .aliases = {"DMLC_TRACKER_URI"}, .has_variable = false});
    table.rows.push_back({.name = "dmlc_tracker_port",
                          .member = &port,
                          .aliases = {"DMLC_TRACKER_PORT"},
                          .least = 1,
                          .most = 65535,
                          .has_variable = false});
  }

  [[nodiscard]] std::optional<std::string> address() const {
    if (!host && !port) return {};
    if (!host || !port) {
      reject_argument(
          fmt::format("DMLC_TRACKER_{} is set without DMLC_TRACKER_{}; set both, or backend=solo to run alone",
                      host ? "URI" : "PORT", host ? "PORT" : "URI"));
    }
    const Advertised parts = parse_advertised(*host, "DMLC_TRACKER_URI");
    if (parts.ports != PortRange{} && parts.ports != PortRange{*port, *port}) {
      reject_argument("DMLC_TRACKER_URI names another port than DMLC_TRACKER_PORT; give it only the host");
    }
    return to_string(Address{parts.host, *port});
  }
};

}  // namespace

SettingsTable worker_table(WorkerSettings& settings) {
  WorkerSettings& s = settings;
  constexpr int last_rank = limits::workers - 1;
  // clang-format off
  return {{
      {.name = "tracker", .member = &s.tracker},
      token_setting(s.token),
      {.name = "token_file", .member = &s.token_file},
      {.name = "task_id", .member = &s.task_id, .aliases = {"DMLC_TASK_ID"}, .most = limits::task_id_bytes},
      {.name = "attempt", .member = &s.attempt, .fallback = "0"},
      {.name = "backend", .member = &s.backend, .aliases = {"DMLC_COMMUNICATOR", "XGBOOST_COMMUNICATOR"},
       .choices = {"tracker", "solo", "federated", "in-memory", "in-memory-nccl", "rabit"}},
      {.name = "timeout", .member = &s.timeout, .aliases = {"DMLC_TIMEOUT"}, .fallback = "1800"},
      {.name = "join_timeout", .member = &s.join_timeout, .aliases = {"DMLC_TIMEOUT"}, .fallback = "1800"},
      {.name = "retry", .member = &s.retry, .aliases = {"DMLC_RETRY"}},
      {.name = "transport", .member = &s.transport, .fallback = "auto", .choices = {"auto", "tcp"}},
      {.name = "device_transport", .member = &s.device_transport, .fallback = "nccl", .choices = {"nccl", "staged"}},
      {.name = "streams", .member = &s.streams, .fallback = "auto", .least = 1, .most = limits::streams,
       .has_auto = true},
      {.name = "host", .member = &s.host},
      {.name = "ports", .member = &s.ports, .aliases = {"DMLC_WORKER_PORT"}, .fallback = "0"},
      {.name = "advertise", .member = &s.advertise},
      {.name = "nccl_path", .member = &s.nccl_path, .aliases = {"DMLC_NCCL_PATH"}},
      log_level_setting(s.log_level),
      {.name = "optional_receives", .member = &s.optional_receives, .fallback = "false"},
      {.name = "stacks", .member = &s.stacks, .fallback = "true"},
      {.name = "in_memory_world_size", .member = &s.in_memory_world_size, .least = 1, .most = limits::workers},
      {.name = "in_memory_rank", .member = &s.in_memory_rank, .most = last_rank},
      {.name = "in_memory_group", .member = &s.in_memory_group},
      {.name = "federated_server_address", .member = &s.federated_server_address,
       .aliases = {"FEDERATED_SERVER_ADDRESS"}},
      {.name = "federated_world_size", .member = &s.federated_world_size, .aliases = {"FEDERATED_WORLD_SIZE"},
       .least = 1, .most = limits::workers},
      {.name = "federated_rank", .member = &s.federated_rank, .aliases = {"FEDERATED_RANK"}, .most = last_rank},
      {.name = "federated_server_cert_path", .member = &s.federated_server_cert_path,
       .aliases = {"FEDERATED_SERVER_CERT_PATH"}},
      {.name = "federated_client_key_path", .member = &s.federated_client_key_path,
       .aliases = {"FEDERATED_CLIENT_KEY_PATH"}},
      {.name = "federated_client_cert_path", .member = &s.federated_client_cert_path,
       .aliases = {"FEDERATED_CLIENT_CERT_PATH"}},
      {.name = "federated_plaintext", .member = &s.federated_plaintext, .fallback = "false"},
  }};
  // clang-format on
}

std::optional<std::string> dmlc_tracker_from_environment() {
  DmlcTracker dmlc;
  SettingsTable table;
  dmlc.add_to(table);
  table.complete();
  return dmlc.address();
}

}  // namespace rallypoint::detail

namespace rallypoint {

WorkerSettings WorkerSettings::from_json(std::string_view json) {
  WorkerSettings settings;
  detail::DmlcTracker dmlc;
  detail::SettingsTable table = detail::worker_table(settings);
  dmlc.add_to(table);
  table.read_json(json);
  if (!settings.tracker && settings.backend != "solo") settings.tracker = dmlc.address();
  return settings;
}

}  // namespace rallypoint
