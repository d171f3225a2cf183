#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "worker/group/group.hpp"

namespace rallypoint::detail {

/// A worker's groups, and what heartbeats tell of them. Safe from any thread.
class GroupRegistry {
 public:
  explicit GroupRegistry(Worker& worker);

  /// It lasts through all generations.
  [[nodiscard]] const std::shared_ptr<Group>& whole() const { return whole_; }
  /// `members` are world ranks, of which this rank is number `rank`.
  std::shared_ptr<Group> make(Group& parent, std::span<const int> members, int rank, std::string_view name);
  /// Throws `invalid_argument` if too many are in use.
  void note_use(Group& group);
  /// For a subgroup that has been left, or whose generation has ended.
  void remove(Group& group);
  void start_generation(int rank, int size);
  /// In the order of their ids, which is the same on all ranks.
  [[nodiscard]] std::vector<std::shared_ptr<Group>> subgroups() const;
  /// As far as it is still known.
  [[nodiscard]] GroupIdentity identity_of(GroupId id) const;

  /// With `tells_of_all`, the groups that were left last are listed too.
  [[nodiscard]] Activity activity(std::span<const Question> questions, bool tells_of_all) const;
  /// Returns the number of calls.
  std::uint64_t add_traffic(Activity& activity) const;
  [[nodiscard]] bool is_any_stalled() const;
  [[nodiscard]] bool has_unchecked_device_calls() const;
  void interrupt() noexcept;

 private:
  [[nodiscard]] std::optional<GroupActivity> find_part(GroupId id) const;

  Worker& worker_;
  const std::shared_ptr<Group> whole_;
  mutable std::mutex mutex_;
  std::map<GroupId, std::shared_ptr<Group>> subgroups_;
  /// The whole group is the first.
  std::vector<Group*> in_use_;
  // The last few of each, newest first.
  std::deque<GroupIdentity> newest_;
  std::deque<GroupActivity> left_;
  /// The totals of the subgroups that are gone.
  Activity earlier_;
  std::uint64_t earlier_calls_ = 0;
};

}  // namespace rallypoint::detail
