#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "tracker/core/member.hpp"

namespace rallypoint::detail {

/// Knows whether an earlier group may still be computing. Workers go on without their tracker, so a group that fell
/// silent as a whole may only be cut off; one with a member that is dead, or that has heard of its end, cannot go on.
class SplitBrainGuard {
 public:
  void note_formed(const std::vector<Member*>& group) {
    std::vector<std::string>& instances = groups_.emplace_back();
    for (const Member* member : group) instances.push_back(member->join.instance);
  }

  /// The newest group has linked up, so each earlier one has lost a member to it or to death.
  void note_started() {
    if (!groups_.empty()) groups_.erase(groups_.begin(), groups_.end() - 1);
    silent_.clear();
  }

  void note_silent(const wire::Join& worker) { silent_[worker.instance] = {worker.task_id, worker.launcher}; }

  void note_heard(const wire::Join& worker) { silent_.erase(worker.instance); }

  /// An empty `launcher` stands for any.
  void note_dead(const std::string& task_id, const std::string& launcher) {
    std::erase_if(silent_, [&](const auto& entry) {
      const Process& process = entry.second;
      return process.task_id == task_id &&
             (launcher.empty() || process.launcher.empty() || process.launcher == launcher);
    });
  }

  [[nodiscard]] bool earlier_group_may_live() const {
    const auto is_silent = [this](const std::string& instance) { return silent_.contains(instance); };
    return std::ranges::any_of(groups_, [&](const auto& group) { return std::ranges::all_of(group, is_silent); });
  }

 private:
  struct Process {
    std::string task_id;
    std::string launcher;
  };

  /// The newest that started, and those formed since.
  std::vector<std::vector<std::string>> groups_;
  /// By instance: those given up with no proof of their death.
  std::map<std::string, Process> silent_;
};

}  // namespace rallypoint::detail
