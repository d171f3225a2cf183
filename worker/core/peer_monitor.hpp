#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "worker/core/actions.hpp"

namespace rallypoint::detail {

/// Does the tracker's part for one generation while there is none, without I/O: exchanges heartbeats with the peers
/// that this rank has links to, and passes a failure's cause on to them. The links join all ranks, so it reaches all.
class PeerMonitor {
 public:
  PeerMonitor(const wire::Assignment& assignment, const wire::Welcome& welcome, action::WorkerList& actions);

  /// It always answers, but sends heartbeats of its own only while active.
  void set_active(bool active, Instant now);
  [[nodiscard]] bool is_active() const { return next_round_ != never; }
  void on_status(int rank, const wire::PeerStatus& status, const Activity& own, Instant now);
  /// Gives a peer's or a link's failure once there has been silence for `heartbeat_timeout`.
  std::optional<Failure> on_tick(const Activity& own, Instant now);
  [[nodiscard]] Instant next_deadline() const { return next_round_; }

  /// From now on, peers that ask are told `cause`. With `announce`, all are told at once.
  void fail(const Failure& cause, bool announce);

 private:
  struct Peer {
    WorkerId who;
    Instant last_heard{};
    /// Since when it has owed us bytes of which none has come, and how many we had then.
    Instant owing_since = never;
    std::uint64_t received = 0;
  };

  void send_status(int rank, const Activity& own, bool is_answer);
  [[nodiscard]] std::optional<Failure> judge(const Peer& peer, const Activity& own, Instant now) const;

  int generation_;
  int rank_;
  Duration period_;
  Duration timeout_;
  action::WorkerList& actions_;
  std::vector<Peer> peers_;
  Instant next_round_ = never;
  std::optional<Failure> cause_;
};

}  // namespace rallypoint::detail
