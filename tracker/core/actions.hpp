#pragma once

#include <rallypoint/log.hpp>

#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "common/base/connection_id.hpp"
#include "common/protocol/actions.hpp"
#include "tracker/core/generation_record.hpp"

/// What the tracker's core wants done.
namespace rallypoint::detail::action {

/// The connection has proved the token.
struct Admit {
  ConnectionId id;
};
/// Close the connection once it has heard what was sent.
struct Dismiss {
  ConnectionId id;
};
/// Answer with wire::Printed once it has been written.
struct RelayPrint {
  ConnectionId from;
  std::string text;
};
/// Store this before carrying out the actions that follow. If that fails, cancel the job instead, unless it is over.
struct Save {
  GenerationRecord record;
};
/// Given once. No failure means success.
struct Verdict {
  std::optional<Failure> failure;
};

using OfTracker = std::variant<Send, Admit, Dismiss, Log, RelayPrint, Save, Verdict>;

struct Outbox {
  std::vector<OfTracker> actions;

  void add(OfTracker action) { actions.push_back(std::move(action)); }
  void send(ConnectionId to, wire::Message message) {
    if (to != 0) add(Send{to, std::move(message)});
  }
  void log(LogLevel level, std::string text) { add(Log{level, std::move(text)}); }
};

}  // namespace rallypoint::detail::action
