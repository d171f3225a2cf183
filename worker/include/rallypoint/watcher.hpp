#pragma once

#include <rallypoint/worker_settings.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rallypoint {
inline namespace RP_RELEASE_NAMESPACE {

/// Stands for a rank whose collectives another library runs, in a job whose tracker is `open_ended`. It has heartbeats
/// and no data plane, and tells the tracker what its owner notes. The tracker shows who waits for whom, but ends such a
/// job only for a death, a silence, `abort` or `explain`. Every member function is safe from any thread, and does
/// nothing in a forked child.
class RP_API Watcher {
 public:
  /// A rank's oldest unfinished collective in one group, or else its last.
  struct Collective {
    /// From 1, and the same on all members.
    std::uint64_t number = 0;
    /// Ranks are compared by this, such as "all_reduce".
    std::string name{};
    /// This is only shown, such as "1024 float32".
    std::string data{};
    bool in_call = false;
    bool stalled = false;
  };

  /// A send or a receive that has stalled.
  struct Message {
    int group = 0;
    bool is_send = false;
    /// A world rank, or -1 for any.
    int peer = -1;
    std::string data{};
  };

  /// Returns at once, and joins in the background.
  explicit Watcher(const WorkerSettings& settings);
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  /// Leaves.
  ~Watcher();

  /// Members that give the same world ranks and name, equally often, mean the same group. Group 0 is the whole group.
  int add_group(const std::vector<int>& ranks, std::string_view name);
  void drop_group(int group);
  void note_call(int group, const Collective& call);
  /// Replaces those noted before.
  void note_messages(const std::vector<Message>& stalled);
  /// The other library aborts this process when a call has waited too long, so such a death is no cause.
  void note_watchdog();

  /// Ends the job, with this rank as the cause.
  void abort(std::string_view reason);
  /// Ends the job for an error of the other library's, which may be only the echo of another rank's fault. Returns the
  /// cause that the tracker has found. The call that failed should still be noted as stalled.
  std::string explain(std::string_view error);
  /// Why this rank is not watched, if it could not join.
  [[nodiscard]] std::optional<std::string> problem() const;
  void leave();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace RP_RELEASE_NAMESPACE
}  // namespace rallypoint
