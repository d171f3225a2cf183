#pragma once

#include <deque>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "tests/sim/script.hpp"
#include "worker/core/call_progress.hpp"
#include "worker/core/session.hpp"

namespace rallypoint::detail::sim {

class ScriptPlayer;

/// What lies between the ranks of one generation, for their subgroups and messages. Every two members have a link. It
/// compares no calls, so every mismatch is the tracker's to find.
struct Fabric {
  struct Letter {
    int tag = 0;
    bool is_taken = false;
  };
  struct Ends {
    /// What the first rank has sent to the second, and how much of that has come.
    std::uint64_t sent = 0;
    std::uint64_t arrived = 0;
    /// One for each unit sent on a link for messages.
    std::deque<Letter> letters{};
  };

  /// By group, sender and receiver.
  std::map<std::tuple<GroupId, int, int>, Ends> links;
  /// By group and rank.
  std::map<std::pair<GroupId, int>, std::vector<Call>> calls;
  /// Those that have closed that group's links. The whole group stands for all.
  std::set<std::pair<GroupId, int>> closed;
  /// By the lower rank and the higher. It befalls all their links but the whole group's.
  std::map<std::pair<int, int>, bool> broken_links_are_silent;
};

/// One rank's subgroups and messages in one generation.
class ScriptPlayer {
 public:
  /// `is_in_reach` tells whether packets pass to a rank.
  ScriptPlayer(Fabric& fabric, Session& session, Duration timeout, std::function<bool(int)> is_in_reach)
      : fabric_(fabric),
        session_(session),
        rank_(session.assignment().placement.rank),
        timeout_(timeout),
        is_in_reach_(std::move(is_in_reach)) {}

  /// Goes on with the script, which is the same each time. True once all of it has ended.
  bool play(const Script& script, Instant now);
  void report(Activity& activity, std::span<const Question> questions) const;

 private:
  struct Subgroup {
    GroupIdentity identity;
    bool has_left = false;
  };
  struct Open {
    StalledCall what;
    bool holds_script;
    CallProgress progress;
    /// For a send, once it is on the link.
    Fabric::Letter* letter = nullptr;
    bool has_started = false;
  };

  void start(const Act& act, Instant now);
  GroupIdentity make(const Act& act);
  /// Each is true once the call has ended.
  bool advance(Open& open, Instant now);
  bool advance_call(Open& open, Instant now);
  bool advance_send(Open& open, Instant now);
  bool advance_receive(Open& open, Instant now);
  bool has_contacts(const std::vector<int>& ranks, Instant now);
  /// Lets what the peer has sent arrive, if it can.
  void read_link(GroupId group, int peer);
  [[nodiscard]] std::vector<int> sources_of(const Call& receive) const;
  [[nodiscard]] bool is_closed(GroupId group, int peer) const;
  [[nodiscard]] bool was_reset(int peer) const;
  void complain(wire::Symptom::Kind kind, const Open& open, int peer, Instant now);
  void tell_of_stalls();
  [[nodiscard]] GroupActivity part_in(const Subgroup& group) const;
  [[nodiscard]] LinkTraffic link(GroupId group, int peer, bool awaited) const;

  Fabric& fabric_;
  Session& session_;
  int rank_;
  Duration timeout_;
  std::function<bool(int)> is_in_reach_;

  std::size_t next_act_ = 0;
  Instant wakes_at_{};
  bool is_at_end_ = false;
  std::vector<Subgroup> groups_;
  std::list<Open> open_;
  std::vector<std::pair<Call, bool>> told_;
  std::int64_t balance_ = 0;
};

}  // namespace rallypoint::detail::sim
