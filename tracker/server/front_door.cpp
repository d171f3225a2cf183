#include "tracker/server/front_door.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "common/base/limits.hpp"
#include "common/base/secrets.hpp"
#include "common/net/interfaces.hpp"
#include "common/net/socket.hpp"
#include "tracker/status/pages.hpp"

namespace rallypoint {
namespace {

/// The usual soft limit of 1,024 is there for `select`, and would cap a job at a thousand workers.
void make_room_for(int workers) {
  const auto needed = static_cast<rlim_t>(workers) + 16;
  const rlim_t comfortable = 2 * needed + 256;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < needed) {
    throw Error(ErrorCode::system, fmt::format("{} workers need {} file descriptors, but the hard limit is {}; raise "
                                               "`ulimit -n`",
                                               workers, needed, limit.rlim_max));
  }
  if (limit.rlim_cur >= comfortable) return;
  limit.rlim_cur = std::min(comfortable, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

/// The address that workers should use comes first.
std::vector<std::string> hosts_to_listen_on(const TrackerConfig& config) {
  if (!config.host.empty()) return {choose_address(config.host)};
  std::vector<std::string> hosts;
  if (const std::optional<std::string> outward = outward_address()) hosts.push_back(*outward);
  for (const Interface& interface : list_interfaces()) {
    if (interface.address == "127.0.0.1" || interface.address == "::1") hosts.push_back(interface.address);
  }
  if (hosts.empty()) throw Error(ErrorCode::system, "no network interface is up; try `ip link set lo up`");
  return hosts;
}

std::vector<Descriptor> open_listeners(const TrackerConfig& config) {
  make_room_for(config.workers);
  const std::vector<std::string> hosts = hosts_to_listen_on(config);
  // A port that the kernel found free on the first address may be taken on another.
  for (int tries_left = config.port == 0 && hosts.size() > 1 ? 16 : 1;;) {
    try {
      std::vector<Descriptor> listeners;
      int port = config.port;
      for (const std::string& host : hosts) {
        port = local_address(listeners.emplace_back(listen_on(host, {port, port}, "port"))).port;
      }
      return listeners;
    } catch (const Error&) {
      if (--tries_left == 0) throw;
    }
  }
}

Address public_address(const TrackerConfig& config, const Descriptor& listener) {
  Address address = local_address(listener);
  if (config.advertise) {
    return {config.advertise->host, config.advertise->ports.first == 0 ? address.port : config.advertise->ports.first};
  }
  if (address.host == "0.0.0.0" || address.host == "::") {
    address.host = outward_address().value_or(address.host == "::" ? "::1" : "127.0.0.1");
  }
  return address;
}

}  // namespace

FrontDoor::FrontDoor(EventLoop& loop, const TrackerConfig& config, std::function<JobStatus()> status,
                     Switchboard::Handlers handlers)
    : viewing_key_(config.token.empty() ? "" : viewing_key(config.token)),
      status_(std::move(status)),
      handlers_(std::move(handlers)),
      listeners_(open_listeners(config)),
      address_(public_address(config, listeners_.front())),
      switchboard_(loop, listeners_, limits::pending_handshakes + static_cast<std::size_t>(config.workers), config.log,
                   {[this](ConnectionId id, std::string_view bytes) { on_data(id, bytes); },
                    [this](ConnectionId id, const std::string& reason) { on_close(id, reason); }}) {}

void FrontDoor::on_data(ConnectionId id, std::string_view bytes) {
  // An HTTP method is in capitals. Our frames start with a zero byte, and XGBoost's greeting with 0x99.
  Caller& caller = callers_.try_emplace(id, Caller{.speaks_http = bytes[0] >= 'A' && bytes[0] <= 'Z'}).first->second;
  if (!caller.speaks_http) return handlers_.on_data(id, bytes);
  if (caller.answered) return;
  caller.request += bytes;
  const std::optional<std::string> response = answer_http(caller.request, viewing_key_, status_);
  if (!response) return;
  caller = {.speaks_http = true, .answered = true};
  switchboard_.send(id, *response);
  switchboard_.dismiss(id);
}

void FrontDoor::on_close(ConnectionId id, const std::string& reason) {
  const auto caller = callers_.extract(id);
  if (caller && !caller.mapped().speaks_http) handlers_.on_close(id, reason);
}

void FrontDoor::close(ConnectionId id) {
  callers_.erase(id);
  switchboard_.close(id);
}

}  // namespace rallypoint
