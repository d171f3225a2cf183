#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "common/base/log_queue.hpp"
#include "worker/control/peer_channels.hpp"
#include "worker/control/peer_connector.hpp"
#include "worker/core/session.hpp"

namespace rallypoint::detail {

/// Runs a Session on a background thread: performs its actions and decides nothing. Safe from any thread.
class TrackerClient {
 public:
  using Command = std::function<void(Session&, Instant now)>;
  using Query = std::function<bool(const Session&)>;

  /// Both callbacks are called on any thread, and `activity` with the session locked.
  TrackerClient(const WorkerConfig& config, Session::ActivitySource activity, std::function<void()> interrupt);
  ~TrackerClient();

  void tell(const Command& command);
  /// Returns when what has been told is done, and what that logged has been written.
  void flush();
  /// Whether `query` came true within `limit`.
  bool await(const Query& query, Duration limit) const;
  /// Costs one load while there is none.
  [[nodiscard]] std::optional<Failure> failure() const {
    return has_failed_.load(std::memory_order_acquire) ? locked_failure() : std::nullopt;
  }
  /// The links of the generation that the session is running in. Call it inside `tell`.
  std::vector<PeerSocket> take_links() { return std::exchange(links_, {}); }

 private:
  struct Socket {
    std::optional<Dial> dial;
    wire::FrameReader reader;
    std::optional<Connection> connection;
    bool is_welcomed = false;
  };

  [[nodiscard]] std::optional<Failure> locked_failure() const;
  void apply(const Command& command);
  /// `tell` for the loop's own thread.
  void handle(const Command& command);
  void tick();
  void perform_actions();
  void run(const action::OfWorker& each);
  void dial(ConnectionId id);
  void on_dialled(ConnectionId id, Descriptor socket, const std::string& problem);
  void on_data(ConnectionId id, std::string_view bytes);
  void on_close(ConnectionId id, const std::string& reason);
  void listen(const Descriptor& to_tracker, const wire::Challenge& challenge);
  void link_up(const action::LinkUp& action);

  /// A log that nobody reads must not stop the heartbeats.
  std::shared_ptr<LogQueue> log_queue_ = std::make_shared<LogQueue>();
  Logger log_;
  WorkerConfig config_;
  std::function<void()> interrupt_;
  EventLoop loop_;

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  AwakeClock clock_;
  Session session_;
  std::vector<PeerSocket> links_;
  std::atomic<bool> has_failed_{};

  // Only for the loop's thread.
  Timer timer_;
  std::optional<Instant> next_tick_;
  std::map<ConnectionId, Socket> sockets_;
  Descriptor listener_;
  std::optional<PeerConnector> connector_;
  int connector_generation_ = -1;
  std::optional<PeerChannels> peers_;
};

}  // namespace rallypoint::detail
