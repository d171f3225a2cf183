#pragma once

#include <rallypoint/log.hpp>

#include <string>

#include "common/base/connection_id.hpp"
#include "common/protocol/messages.hpp"

/// What the cores of both the tracker and the worker ask their I/O layers to do.
namespace rallypoint::detail::action {

struct Send {
  ConnectionId to;
  wire::Message message;
};

struct Log {
  LogLevel level;
  std::string text;
};

}  // namespace rallypoint::detail::action
