#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/connection_id.hpp"
#include "common/net/connection.hpp"
#include "common/net/dial.hpp"

namespace rallypoint::detail::xgboost {

/// Holds a silent connection to each worker's error port, and tells when one ends.
class ErrorPorts {
 public:
  struct Handlers {
    std::function<void(ConnectionId worker, const std::string& why)> on_unreachable;
    std::function<void(ConnectionId worker, const std::string& why)> on_ended;
  };

  /// A connection ends when the worker's host has not answered for about `silence_limit`.
  ErrorPorts(EventLoop& loop, Duration silence_limit, Handlers handlers);
  /// Releases them all, or a long-lived worker would keep a thread for each job.
  ~ErrorPorts();

  void watch(ConnectionId worker, const Address& address);
  void unwatch(ConnectionId worker, std::string_view signal);

 private:
  struct Port {
    std::optional<Dial> dial;
    std::optional<Connection> connection;
  };

  void hold(ConnectionId worker, Descriptor socket);

  EventLoop& loop_;
  Duration silence_limit_;
  Handlers handlers_;
  std::map<ConnectionId, Port> ports_;
};

}  // namespace rallypoint::detail::xgboost
