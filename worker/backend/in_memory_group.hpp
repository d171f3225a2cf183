#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/diagnosis.hpp"
#include "worker/group/call_log.hpp"
#include "worker/settings/worker_config.hpp"
#include "worker/transport/engine.hpp"

namespace rallypoint::detail {

/// Does for the threads of one process what a tracker does for processes: admits them, and decides the first cause of
/// a failure. Every member function is safe from any thread.
class InMemoryGroup {
 public:
  /// What the group needs of a rank. It must stay alive until that rank has left.
  struct Rank {
    WorkerId who{};
    const CallLog* calls = nullptr;
    std::unique_ptr<Engine> engine{};
  };

  /// Puts `member` in the group of that name that is forming, or in a new one, and gives it its engine.
  static std::shared_ptr<InMemoryGroup> enter(const InMemoryConfig& config, Rank& member, ProgressCheck check_progress);

  explicit InMemoryGroup(const InMemoryConfig& config);

  /// False if the group is still forming after `limit`. Throws if it has failed to form.
  bool wait_until_formed(Duration limit);
  void time_out_forming(Duration limit);
  void leave(int rank);

  /// Returns the first cause, which is `failure` unless there was one already.
  Failure fail(const Failure& failure);
  [[nodiscard]] std::optional<Failure> failure() const;
  [[nodiscard]] std::vector<RankSnapshot> snapshots() const;

 private:
  struct Slot {
    Rank* member = nullptr;
    /// Its last state, once it has left.
    std::optional<RankSnapshot> departed{};
  };

  /// False if this group has formed or failed, so that the newcomer belongs to the next one of the same name.
  bool admit(const InMemoryConfig& config, Rank& member, ProgressCheck& check_progress);
  void fail_locked(const Failure& failure);

  const std::string name_;
  const std::shared_ptr<InMemoryTransport> transport_;
  mutable std::mutex mutex_;
  std::condition_variable settled_;
  std::vector<Slot> slots_;
  std::size_t arrivals_ = 0;
  std::optional<Failure> cause_;
  std::atomic<bool> has_failed_{};
};

}  // namespace rallypoint::detail
