#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/net/connection.hpp"
#include "common/net/dial.hpp"
#include "common/protocol/frames.hpp"
#include "common/protocol/handshake.hpp"

namespace rallypoint::detail {

/// Where a launcher finds its tracker, and what it proves there.
struct TrackerContact {
  /// Tried in turn.
  std::vector<Address> addresses{};
  std::string token{};
  /// XGBoost's tracker has no token, and takes a hello for a native worker's. There, `Attach` comes first.
  bool has_handshake = true;
};

/// A launcher's connection: attaches, sends heartbeats, and attaches again whenever it has dropped or gone quiet.
class LauncherClient {
 public:
  struct Handlers {
    /// Each time. Whatever was sent before may have been lost.
    std::function<void()> on_attached;
    std::function<void(const wire::Message&)> on_message;
    /// The first attachment was refused or took too long, or the tracker has since been silent for its
    /// `heartbeat_timeout`. It keeps trying.
    std::function<void(const Failure&)> on_lost;
  };

  /// `limit` is for the first attachment.
  LauncherClient(EventLoop& loop, TrackerContact contact, wire::Attach attach, Duration limit, Handlers handlers);

  /// Does nothing unless attached.
  void send(const wire::Message& message);
  /// For good. A handler may call it.
  void close();

 private:
  void dial();
  void greet(Descriptor socket);
  void on_data(std::string_view bytes);
  void answer(const wire::Message& greeting);
  void disconnect(const std::string& problem);
  void tick();
  void declare_lost(ErrorCode code, const std::string& problem);
  [[nodiscard]] Duration period() const;
  [[nodiscard]] Duration silence_limit() const;

  EventLoop& loop_;
  TrackerContact contact_;
  wire::Attach attach_;
  Duration first_limit_;
  Handlers handlers_;

  std::optional<Dial> dial_;
  std::optional<Connection> connection_;
  wire::FrameReader reader_;
  wire::Nonces nonces_;
  bool is_attached_ = false;
  /// It says whose launcher this is.
  std::optional<wire::Welcome> welcome_;

  AwakeClock clock_;
  Instant last_heard_;
  Instant connected_at_;
  bool is_lost_ = false;
  std::size_t dials_ = 0;
  Duration redial_delay_{};
  std::string problem_;
  Timer redial_;
  Timer ticks_;
};

}  // namespace rallypoint::detail
