#include "tracker/server/port_demux.hpp"

#include <utility>

#include "common/base/limits.hpp"
#include "common/base/secrets.hpp"
#include "tracker/server/listeners.hpp"
#include "tracker/status/fetch.hpp"
#include "tracker/status/pages.hpp"

namespace rallypoint {

FrontDoor::FrontDoor(EventLoop& loop, const TrackerConfig& config, std::function<JobStatus()> status,
                     Switchboard::Handlers handlers)
    : viewing_key_(config.token.empty() ? "" : viewing_key(config.token)),
      status_([status = std::move(status), name = config.job_name] {
        JobStatus named = status();
        named.job_name = name;
        return named;
      }),
      handlers_(std::move(handlers)),
      listeners_(open_listeners(config)),
      address_(public_address(config, listeners_.front())),
      switchboard_(loop, listeners_, limits::pending_handshakes + static_cast<std::size_t>(config.workers), config.log,
                   {[this](ConnectionId id, std::string_view bytes) { on_data(id, bytes); },
                    [this](ConnectionId id, const std::string& reason) { on_close(id, reason); }}),
      wait_log_(loop, config.log, status_, status_page_url(address_, viewing_key_)) {}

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
