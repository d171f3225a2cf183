#pragma once

#include <rallypoint/log.hpp>

#include <string>
#include <variant>
#include <vector>

#include "common/base/connection_id.hpp"
#include "common/protocol/actions.hpp"

/// What the worker's core wants done.
namespace rallypoint::detail::action {

/// Connect to the tracker.
struct Dial {
  ConnectionId id;
};
struct HangUp {
  ConnectionId id;
};
struct LinkUp {
  wire::Assignment assignment;
  wire::Welcome welcome;
};
/// Take control connections from this generation's peers.
struct OpenToPeers {
  wire::Assignment assignment;
  wire::Welcome welcome;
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
/// Without holding up anything else, and then call `Session::on_stacks`.
struct ReadStacks {};
/// For the log sink, when there is no tracker to show it.
struct Print {
  std::string text;
};

using OfWorker = std::variant<Dial, HangUp, Send, LinkUp, OpenToPeers, CloseToPeers, SendToPeer, TellLauncher,
                              Interrupt, ReadStacks, Log, Print>;
using WorkerList = std::vector<OfWorker>;

}  // namespace rallypoint::detail::action
