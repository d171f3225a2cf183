#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/protocol/diagnosis.hpp"
#include "worker/backend/backend_owner.hpp"
#include "worker/settings/worker_config.hpp"
#include "worker/transport/engine.hpp"

namespace rallypoint::detail {

/// Does for the threads of one process what a tracker does for processes: admits them, and decides the first cause of
/// a failure. Every member function is safe from any thread.
class InMemoryJob {
 public:
  /// What the group needs of a rank. It must stay alive until that rank has left.
  struct Rank {
    WorkerId who{};
    BackendOwner* worker = nullptr;
  };

  /// Puts `member` in the group of that name that is forming, or in a new one.
  static std::shared_ptr<InMemoryJob> enter(const InMemoryConfig& config, Rank& member);

  explicit InMemoryJob(const InMemoryConfig& config);

  /// False if the group is still forming after `limit`. Throws if it has failed to form.
  bool wait_until_formed(Duration limit);
  void time_out_forming(Duration limit);
  void leave(int rank);

  /// Each member asks once.
  std::shared_ptr<InMemoryTransport> transport_of(const GroupIdentity& group);
  bool wait_until_all_have_asked(GroupId group, Duration limit);
  /// Gives each of the two a pipe to the other, unless they have had one.
  void connect(int rank, int peer);

  /// Returns the first cause, which is `failure` unless there was one already.
  Failure fail(const Failure& failure);
  [[nodiscard]] std::optional<Failure> failure() const;
  /// They tell of the groups that ranks have stalled in, and of `also`.
  [[nodiscard]] std::vector<RankSnapshot> snapshots(GroupId also = whole_group) const;

 private:
  struct Slot {
    Rank* member = nullptr;
    /// Its last state, once it has left.
    std::optional<RankSnapshot> departed{};
  };

  struct SharedTransport {
    std::shared_ptr<InMemoryTransport> transport;
    int takers = 0;
  };

  /// False if this group has formed or failed, so that the newcomer belongs to the next one of the same name.
  bool admit(const InMemoryConfig& config, Rank& member);
  void fail_locked(const Failure& failure);

  const std::string name_;
  mutable std::mutex mutex_;
  std::condition_variable settled_;
  std::vector<Slot> slots_;
  std::size_t arrivals_ = 0;
  /// Those that some member has yet to ask for.
  std::map<GroupId, SharedTransport> transports_;
  std::set<std::pair<int, int>> connected_;
  std::optional<Failure> cause_;
  std::atomic<bool> has_failed_{};
};

}  // namespace rallypoint::detail
