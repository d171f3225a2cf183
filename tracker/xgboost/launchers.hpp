#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>

#include "common/base/connection_id.hpp"
#include "common/protocol/messages.hpp"

namespace rallypoint::detail::xgboost {

/// The launchers that have attached. Stock workers name none, so each is known only by how many it runs.
class Launchers {
 public:
  struct Entry {
    /// Its newest connection, which may have ended.
    ConnectionId caller = 0;
    std::string host{};
    std::size_t workers = 0;
    Instant last_heard{};
    /// It was there when the group formed, so that its processes may be members.
    bool predates_group = false;
    /// It has started a task that another one runs.
    bool is_duplicate = false;
    std::set<std::string> exited{};

    [[nodiscard]] bool runs_members() const { return predates_group && !is_duplicate; }
    [[nodiscard]] bool is_done() const { return exited.size() >= workers; }
  };

  explicit Launchers(int workers) : workers_(static_cast<std::size_t>(workers)) {}

  /// The connection that is now of no use: this launcher's earlier one, `caller` itself if there is no room, or 0.
  ConnectionId attach(ConnectionId caller, std::string host, const wire::Attach& attach, Instant now);
  /// Null unless it is a launcher's connection.
  Entry* find(ConnectionId caller);
  /// Forgets those that were last heard before `limit`, unless the verdict needs them. Returns their connections.
  std::set<ConnectionId> forget_silent(Instant limit);
  /// At the end of an attempt. Returns their connections.
  std::set<ConnectionId> forget_those_of_group();
  void on_group_formed();

  [[nodiscard]] bool empty() const { return by_name_.empty(); }
  [[nodiscard]] std::set<ConnectionId> callers() const;
  /// Whether every member's exit will be reported.
  [[nodiscard]] bool run_whole_group() const { return members_run() >= workers_; }
  /// Of those that have yet to report a member's exit, the one that has been silent for longest.
  [[nodiscard]] const Entry* awaited() const;

 private:
  [[nodiscard]] std::size_t members_run() const;

  std::size_t workers_;
  std::map<std::string, Entry> by_name_;
};

}  // namespace rallypoint::detail::xgboost
