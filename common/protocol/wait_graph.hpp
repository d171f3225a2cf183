#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/protocol/group_view.hpp"

namespace rallypoint::detail {

/// A stalled call or message, with all the ranks that are in it. Ranks are in ascending order.
struct SharedWait {
  StalledCall stall{};
  std::vector<int> waiters{};
  /// Those known not to have done their part. It is empty where the call is only slow.
  std::vector<int> awaited{};
  /// Those of them that never made the group.
  std::vector<int> strangers{};

  /// Whether one of the awaited is enough.
  [[nodiscard]] bool is_for_any() const { return stall.call.kind == CallKind::recv && stall.call.root == any_rank; }
  [[nodiscard]] bool is_whole_group_call() const { return stall.group.id == whole_group && !is_message(stall.call); }
};

/// For whom a call of `waiter`'s waits, whether or not it has been reported as stalled.
SharedWait find_wait(std::span<const RankSnapshot> ranks, int waiter, const StalledCall& stall);
/// All that ranks which have not left report.
std::vector<SharedWait> find_waits(std::span<const RankSnapshot> ranks);

struct WaitStep {
  int waiter = 0;
  int awaited = 0;
  StalledCall stall{};
  /// The awaited rank never made the group.
  bool awaits_stranger = false;
  /// How many ranks are in this wait.
  int waiters = 1;

  WaitStep() = default;
  WaitStep(int waiting_rank, int awaited_rank, const SharedWait& wait);
};

/// Each step's awaited rank is the next one's waiter. In a cycle, the last one's is the first one's.
using WaitChain = std::vector<WaitStep>;

/// `rank 0 waits for rank 1 in call 3, barrier`.
std::string describe(const WaitStep& step);
/// The steps, without the middle of a long chain.
std::string describe(const WaitChain& chain);

/// Who waits for whom. A wait in the background keeps its rank from nothing, so no chain goes on through it.
class WaitGraph {
 public:
  /// The ranks that a wait depends on, each with a shortest chain to it.
  class Reach {
   public:
    /// The nearest first.
    [[nodiscard]] const std::vector<int>& ranks() const { return ranks_; }
    [[nodiscard]] WaitChain chain_to(int rank) const;

   private:
    friend WaitGraph;
    struct Arrival {
      int from = 0;
      const SharedWait* wait = nullptr;
    };
    const SharedWait* start_ = nullptr;
    std::vector<int> ranks_;
    std::vector<Arrival> arrivals_;
  };

  WaitGraph(std::vector<SharedWait> waits, int world_size);
  WaitGraph(const WaitGraph&) = delete;
  WaitGraph& operator=(const WaitGraph&) = delete;

  [[nodiscard]] const std::vector<SharedWait>& waits() const { return waits_; }
  /// Those in which a thread of this rank waits for another rank.
  [[nodiscard]] const std::vector<const SharedWait*>& waits_of(int rank) const { return node(rank).waits; }
  /// `start` must outlast the result. Without `through_any`, it stops at a receive that several ranks could end.
  [[nodiscard]] Reach reach(int waiter, const SharedWait& start, bool through_any) const;
  /// The ranks that are waited for, and themselves wait for nobody.
  [[nodiscard]] std::vector<int> ends() const;
  /// One that leads to `end`, as long as is easily found.
  [[nodiscard]] WaitChain chain_behind(int end) const;
  /// Whether the rank would still wait if all that wait for nobody did their part, and so on.
  [[nodiscard]] bool is_stuck(int rank) const { return node(rank).is_stuck; }
  /// The cycle that holds a rank that `is_stuck`, from its lowest rank on.
  [[nodiscard]] WaitChain cycle_ahead_of(int rank) const;
  /// Empty if there is none.
  [[nodiscard]] WaitChain any_cycle() const;

 private:
  struct Node {
    std::vector<const SharedWait*> waits;
    /// The waits of others' threads for this rank.
    std::vector<const SharedWait*> awaited_in;
    bool is_stuck = false;
  };

  [[nodiscard]] const Node& node(int rank) const { return nodes_[static_cast<std::size_t>(rank)]; }
  Node& node(int rank) { return nodes_[static_cast<std::size_t>(rank)]; }
  void find_the_stuck();
  [[nodiscard]] WaitStep step_that_holds(int rank) const;

  std::vector<SharedWait> waits_;
  std::vector<Node> nodes_;
};

}  // namespace rallypoint::detail
