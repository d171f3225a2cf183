#include "tracker/settings/tracker_table.hpp"

#include "common/base/limits.hpp"
#include "common/settings/token.hpp"

namespace rallypoint::detail {

SettingsTable tracker_table(TrackerSettings& settings) {
  TrackerSettings& s = settings;
  SettingsTable table{{
      {.name = "workers", .member = &s.workers, .least = 1, .most = limits::workers},
      {.name = "host", .member = &s.host},
      {.name = "port", .member = &s.port, .fallback = "0", .most = 65535},
      {.name = "advertise", .member = &s.advertise},
      {.name = "sort_by", .member = &s.sort_by, .fallback = "task", .choices = {"task", "host"}},
      log_level_setting(s.log_level),
      token_setting(s.token),
      {.name = "token_file", .member = &s.token_file},
      {.name = "no_token", .member = &s.no_token, .fallback = "false"},
      {.name = "join_timeout", .member = &s.join_timeout, .fallback = "1800"},
      {.name = "heartbeat_timeout", .member = &s.heartbeat_timeout, .fallback = "30"},
      {.name = "max_attempts", .member = &s.max_attempts, .fallback = "1", .least = 1},
      {.name = "first_attempt", .member = &s.first_attempt, .fallback = "0"},
      {.name = "max_restarts", .member = &s.max_restarts, .fallback = "0"},
      {.name = "min_workers", .member = &s.min_workers, .least = 1, .most = limits::workers},
      {.name = "rejoin_timeout", .member = &s.rejoin_timeout, .fallback = "60"},
      {.name = "resume", .member = &s.resume, .fallback = "false"},
      {.name = "state_file", .member = &s.state_file},
      {.name = "job_name", .member = &s.job_name},
      {.name = "protocol", .member = &s.protocol, .fallback = "native", .choices = {"native", "xgboost", "federated"}},
      {.name = "end_workers", .member = &s.end_workers, .fallback = "false"},
      {.name = "server_cert_path", .member = &s.server_cert_path},
      {.name = "server_key_path", .member = &s.server_key_path},
      {.name = "client_cert_path", .member = &s.client_cert_path},
      {.name = "plaintext", .member = &s.plaintext, .fallback = "false"},
      {.name = "rank_names", .member = &s.rank_names},
      {.name = "status_port", .member = &s.status_port, .most = 65535},
  }};
  // A tracker shares its environment with workers, and RALLYPOINT_HOST and the like are meant for them.
  for (Setting& row : table.rows) row.has_variable = row.name.starts_with("token") || row.name == "log_level";
  return table;
}

}  // namespace rallypoint::detail

namespace rallypoint {

TrackerSettings TrackerSettings::from_json(std::string_view json) {
  TrackerSettings settings;
  detail::tracker_table(settings).read_json(json);
  return settings;
}

}  // namespace rallypoint
