#pragma once

#include <rallypoint/watcher.hpp>

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "worker/backend/backend_owner.hpp"

namespace rallypoint::detail {

/// What a Watcher has been told of its rank's groups and calls, as the activity that the tracker expects of a worker.
class WatchedCalls final : public BackendOwner {
 public:
  int add_group(const std::vector<int>& ranks, std::string_view name);
  void note_watchdog() { has_watchdog_ = true; }
  // Each of these returns whether the stalled waits have changed.
  bool drop_group(int group);
  bool note_call(int group, const Watcher::Collective& call);
  bool note_messages(const std::vector<Watcher::Message>& stalled);

  [[nodiscard]] Activity activity(std::span<const Question> questions) const override;
  [[nodiscard]] bool is_stalled() const override;
  void interrupt() noexcept override {}
  void on_pipe(int /*peer*/, std::unique_ptr<Pipe> /*pipe*/) override {}

 private:
  GroupActivity& at(int group);

  mutable std::mutex mutex_;
  std::map<int, GroupActivity> groups_{{0, {}}};
  int groups_made_ = 1;
  /// By the hash of their list and name.
  std::map<std::uint64_t, std::uint64_t> equal_groups_made_;
  std::vector<MessageWait> messages_;
  std::atomic<bool> has_watchdog_{};
};

}  // namespace rallypoint::detail
