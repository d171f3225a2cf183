#include "tracker/server/port_demux.hpp"

#include <utility>

#include "common/base/limits.hpp"
#include "common/base/secrets.hpp"
#include "tracker/server/listeners.hpp"
#include "tracker/status/pages.hpp"

namespace rallypoint::detail {

PortDemux::PortDemux(EventLoop& loop, const TrackerConfig& config, std::function<JobStatus()> status,
                     ConnectionTable::Handlers handlers)
    : viewing_key_(config.token.empty() ? "" : viewing_key(config.token)),
      status_(std::move(status)),
      handlers_(std::move(handlers)),
      listeners_(open_listeners(config)),
      address_(public_address(config, listeners_.front())),
      connections_(loop, listeners_, limits::pending_handshakes + static_cast<std::size_t>(config.workers), config.log,
                   {[this](ConnectionId id, std::string_view bytes) { on_data(id, bytes); },
                    [this](ConnectionId id, const std::string& reason) { on_close(id, reason); }}),
      long_wait_log_(loop, config, status_, status_page_url(address_, viewing_key_)) {}

void PortDemux::on_data(ConnectionId id, std::string_view bytes) {
  // An HTTP method is in capitals. Our frames start with a zero byte, and XGBoost's greeting with 0x99.
  Client& client = clients_.try_emplace(id, Client{.speaks_http = bytes[0] >= 'A' && bytes[0] <= 'Z'}).first->second;
  if (!client.speaks_http) return handlers_.on_data(id, bytes);
  if (client.answered) return;
  client.request += bytes;
  const std::optional<std::string> response = answer_http(client.request, viewing_key_, status_);
  if (!response) return;
  client = {.speaks_http = true, .answered = true};
  connections_.send(id, *response);
  connections_.dismiss(id);
}

void PortDemux::on_close(ConnectionId id, const std::string& reason) {
  const auto client = clients_.extract(id);
  if (client && !client.mapped().speaks_http) handlers_.on_close(id, reason);
}

void PortDemux::close(ConnectionId id) {
  clients_.erase(id);
  connections_.close(id);
}

}  // namespace rallypoint::detail
