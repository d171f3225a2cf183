#pragma once

#include <optional>
#include <string>

#include "common/protocol/handshake.hpp"
#include "worker/core/actions.hpp"
#include "worker/settings/worker_config.hpp"

namespace rallypoint::detail {

/// Keeps a worker connected to its tracker, without I/O: dials, shakes hands, notices silence and dials again.
class TrackerConnection {
 public:
  /// What an event means for the owner.
  enum class Event { none, welcomed, message, lost, refused };

  /// `self` describes this process; the task id, the proof and the history are added here. The references must last.
  TrackerConnection(const WorkerConfig& config, wire::Join self, const wire::History& history,
                    action::WorkerList& actions, Instant now);

  void on_connected(ConnectionId id, Instant now);
  /// The connection, or the attempt to make it, has ended.
  Event on_disconnected(ConnectionId id, const std::string& reason, Instant now);
  Event on_message(ConnectionId id, const wire::Message& message, Instant now);
  Event on_tick(Instant now);
  [[nodiscard]] Instant next_deadline() const { return deadline_; }
  /// Before the Challenge is passed on.
  void set_addresses(std::span<const std::string> addresses) {
    self_.address = addresses.front();
    self_.other_addresses.assign(addresses.begin() + 1, addresses.end());
  }

  /// Does nothing unless `is_up`.
  void send(wire::Message message);
  /// Also on a connection that has gone silent, since the tracker may only have paused.
  void send_anyway(wire::Message message);
  /// For good.
  void close();

  [[nodiscard]] bool is_up() const { return state_ == State::up; }
  [[nodiscard]] bool is_closed() const { return state_ == State::closed; }
  /// When the tracker last spoke, or its connection ended.
  [[nodiscard]] Instant last_contact() const { return last_contact_; }
  /// Set once a tracker has proved itself.
  [[nodiscard]] const std::optional<wire::Welcome>& welcome() const { return welcome_; }
  [[nodiscard]] const wire::Join& self() const { return self_; }
  /// Since the last welcome.
  [[nodiscard]] int dials() const { return dials_; }
  [[nodiscard]] const std::string& last_problem() const { return last_problem_; }

 private:
  enum class State { resting, dialing, greeting, proving, up, closed };

  void dial();
  Event on_handshake(const wire::Message& message, Instant now);
  Event on_challenge(const wire::Challenge& challenge);
  Event on_welcome(const wire::Welcome& welcome, Instant now);
  Event on_refusal(const std::string& reason);
  Event rest(const std::string& reason, Instant now);
  void hang_up(ConnectionId& id);

  const WorkerConfig& config_;
  wire::Join self_;
  const wire::History& history_;
  action::WorkerList& actions_;

  State state_ = State::resting;
  ConnectionId last_id_ = 0;
  /// 0 for none.
  ConnectionId current_ = 0;
  /// One that went silent. It stays open until the next is welcomed, so that a tracker that had only paused finds a
  /// live worker on it, and our last words.
  ConnectionId parked_ = 0;
  wire::Nonces nonces_;
  std::optional<wire::Welcome> welcome_;
  int dials_ = 0;
  std::string last_problem_ = "no answer yet";
  Instant last_contact_;
  /// The end of the rest, of the handshake's time, or of the silence that we put up with.
  Instant deadline_ = never;
};

}  // namespace rallypoint::detail
