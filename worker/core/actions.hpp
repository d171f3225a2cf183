#pragma once

#include <rallypoint/log.hpp>

#include <string>
#include <variant>
#include <vector>

#include "common/base/connection_id.hpp"
#include "common/protocol/messages.hpp"

/// What the worker's core wants done.
namespace rallypoint::errand {

/// Connect to the tracker.
struct Dial {
  ConnectionId id;
};
struct HangUp {
  ConnectionId id;
};
struct Send {
  ConnectionId id;
  wire::Message message;
};
struct LinkUp {
  wire::Assignment assignment;
  wire::Welcome terms;
};
/// Take control connections from this generation's peers.
struct OpenToPeers {
  wire::Assignment assignment;
  wire::Welcome terms;
};
struct CloseToPeers {};
/// On a control connection, which is made if need be. It may be lost.
struct SendToPeer {
  int rank;
  wire::Message message;
};
struct TellLauncher {
  wire::RelayedLeave leave;
};
/// Wake the caller, and give up linking.
struct Interrupt {};
struct Log {
  LogLevel level;
  std::string text;
};
/// For the log sink, when there is no tracker to show it.
struct Print {
  std::string text;
};

using Any = std::variant<Dial, HangUp, Send, LinkUp, OpenToPeers, CloseToPeers, SendToPeer, TellLauncher, Interrupt,
                         Log, Print>;
using List = std::vector<Any>;

}  // namespace rallypoint::errand
