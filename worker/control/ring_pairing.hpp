#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "common/net/event_loop.hpp"
#include "worker/algorithms/team.hpp"
#include "worker/transport/pipe.hpp"
#include "worker/transport/shm/fd_passing.hpp"
#include "worker/transport/shm/host_memory.hpp"

namespace rallypoint::detail {

/// Turns a new link between two ranks of one host into a pipe in shared memory, or where that fails into one over TCP.
///
/// The lower rank sends a ticket to its memory. They then take turns, each saying in one byte whether its step worked:
/// the higher asks for the memory, the lower serves it, and the higher maps it.
class RingPairing {
 public:
  /// Called once, never from the constructor; it may destroy the RingPairing.
  using Done = std::function<void(std::unique_ptr<Pipe>)>;

  RingPairing(EventLoop& loop, int rank, int peer, Descriptor socket, Logger log, Done done);

 private:
  using Step = void (RingPairing::*)();

  void offer();
  void ask();
  void serve();
  void map();
  void finish();

  /// Goes on to `next` once `room` is full, unless the peer says there that it has failed.
  void await(ByteSpan room, Step next);
  bool attempt(const std::function<void()>& step);
  /// Returns `has_worked`. Otherwise the pairing is over, and may be gone.
  bool tell(bool has_worked);
  void give_up();

  int rank_;
  int peer_;
  Descriptor socket_;
  std::optional<FdWaiter> waiter_;
  Logger log_;
  Done done_;
  FdTicket ticket_;
  std::byte answer_{};
  /// The lower rank's memory, or the higher's request for it.
  Descriptor file_;
  std::optional<FdSender> sender_;
  Mapping memory_;
};

}  // namespace rallypoint::detail
