#include "tracker/xgboost/error_ports.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "common/base/limits.hpp"
#include "tracker/xgboost/wire.hpp"

namespace rallypoint::detail::xgboost {
namespace {

/// The kernel probes every sixth of `limit`, in whole seconds, and gives up at the limit.
void keep_alive(const Descriptor& socket, Duration limit) {
  constexpr double longest_period = 32767;
  const int period = static_cast<int>(std::clamp(Seconds(limit).count() / 6, 1.0, longest_period));
  const int probes = static_cast<int>(std::clamp(Seconds(limit).count() / period - 1, 1.0, 11.0));
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, &period, sizeof period);
  setsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPINTVL, &period, sizeof period);
  setsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof probes);
  setsockopt(socket.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
}

}  // namespace

ErrorPorts::ErrorPorts(EventLoop& loop, Duration silence_limit, Handlers handlers)
    : loop_(loop), silence_limit_(silence_limit), handlers_(std::move(handlers)) {}

ErrorPorts::~ErrorPorts() {
  while (!ports_.empty()) unwatch(ports_.begin()->first, release_signal);
}

void ErrorPorts::watch(ConnectionId worker, const Address& address) {
  ports_[worker].dial.emplace(loop_, address, limits::handshake_time,
                              [this, worker](Descriptor socket, const std::string& problem) {
                                if (socket) {
                                  hold(worker, std::move(socket));
                                } else {
                                  handlers_.on_unreachable(worker, problem);
                                }
                              });
}

void ErrorPorts::unwatch(ConnectionId worker, std::string_view signal) {
  const auto port = ports_.extract(worker);
  if (!port) return;
  if (std::optional<Connection>& connection = port.mapped().connection) connection->send(signal);
}

void ErrorPorts::hold(ConnectionId worker, Descriptor socket) {
  if (silence_limit_ != forever) keep_alive(socket, silence_limit_);
  const auto on_close = [this, worker](const std::string& reason) {
    const auto ended = ports_.extract(worker);
    handlers_.on_ended(worker, reason);
  };
  ports_.at(worker).connection.emplace(loop_, std::move(socket),
                                       Connection::Handlers{[](std::string_view /*bytes*/) {}, on_close});
}

}  // namespace rallypoint::detail::xgboost
