#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "worker/control/linker.hpp"
#include "worker/core/session.hpp"

namespace rallypoint {

/// Runs a Session on a background thread: performs its errands and decides nothing. Safe from any thread.
class ControlLine {
 public:
  using Command = std::function<void(Session&, Instant now)>;
  using Query = std::function<bool(const Session&)>;

  /// Both callbacks are called on any thread, and `activity` with the session locked.
  ControlLine(const WorkerConfig& config, std::function<Activity()> activity, std::function<void()> interrupt);
  ~ControlLine();

  void tell(const Command& command);
  /// Returns when what has been told is with the connection, so that a talkative caller cannot outrun it.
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
  struct TrackerConnection {
    wire::FrameReader reader;
    std::optional<Connection> connection;
    bool is_welcomed = false;
  };

  [[nodiscard]] std::optional<Failure> locked_failure() const;
  void apply(const Command& command);
  /// `tell` for the loop's own thread.
  void handle(const Command& command);
  void tick();
  void run_errands();
  void send(const wire::Message& message);
  void dial();
  void on_connected(Descriptor socket);
  void on_data(const std::shared_ptr<TrackerConnection>& source, std::string_view bytes);
  void on_message(const wire::Message& message);
  void on_close(const TrackerConnection& source, const std::string& reason);
  void listen(const wire::Challenge& challenge);
  void link_up(const errand::LinkUp& errand);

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
  std::optional<Dial> dial_;
  std::shared_ptr<TrackerConnection> tracker_;
  /// See errand::Dial.
  std::shared_ptr<TrackerConnection> parked_;
  Descriptor listener_;
  std::optional<Linker> linker_;
  int linker_generation_ = -1;
};

}  // namespace rallypoint
