#pragma once

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "worker/transport/engine.hpp"

namespace rallypoint::detail {

struct StreamId {
  GroupId group = whole_group;
  int peer = 0;
  int number = 0;

  auto operator<=>(const StreamId&) const = default;
};

/// Holds the links and streams of groups from when they are made until their calls take them. A peer may be ahead, and
/// dial before this rank has made the group. Safe from any thread.
class LinkShelf {
 public:
  void put(GroupId group, int peer, Descriptor socket) {
    const std::lock_guard lock(mutex_);
    links_[group].insert_or_assign(peer, std::move(socket));
    changed_.notify_all();
  }

  /// Moves the links that have come from `missing` to `taken`. It waits up to `limit` for one.
  void take(GroupId group, std::set<int>& missing, std::vector<PeerSocket>& taken, Duration limit) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, limit, [&, before = missing.size(), interrupts = interrupts_] {
      std::map<int, Descriptor>& ready = links_[group];
      for (auto link = ready.begin(); link != ready.end();) {
        const auto each = link++;
        if (missing.erase(each->first) != 0) taken.push_back({each->first, std::move(ready.extract(each).mapped())});
      }
      if (ready.empty()) links_.erase(group);
      return missing.size() != before || interrupts != interrupts_;
    });
  }

  void put(const StreamId& stream, Descriptor socket) {
    const std::lock_guard lock(mutex_);
    streams_.insert_or_assign(stream, std::move(socket));
  }

  [[nodiscard]] std::size_t count_missing(std::span<const StreamId> streams) {
    const std::lock_guard lock(mutex_);
    return std::ranges::count_if(streams, [this](const StreamId& stream) { return !streams_.contains(stream); });
  }

  /// All of them, or none.
  std::vector<Descriptor> take(std::span<const StreamId> streams) {
    const std::lock_guard lock(mutex_);
    std::vector<Descriptor> taken;
    if (!std::ranges::all_of(streams, [this](const StreamId& stream) { return streams_.contains(stream); }))
      return taken;
    for (const StreamId& stream : streams) taken.push_back(std::move(streams_.extract(stream).mapped()));
    return taken;
  }

  void drop(GroupId group) {
    const std::lock_guard lock(mutex_);
    std::erase_if(streams_, [&](const auto& each) { return each.first.group == group; });
    links_.erase(group);
  }

  /// Drops all, and ends the waits.
  void clear() {
    const std::lock_guard lock(mutex_);
    links_.clear();
    streams_.clear();
    ++interrupts_;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<GroupId, std::map<int, Descriptor>> links_;
  std::map<StreamId, Descriptor> streams_;
  unsigned interrupts_ = 0;
};

}  // namespace rallypoint::detail
