#include "common/protocol/wait_graph.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace rallypoint::detail {
namespace {

void find_absent_members(std::span<const RankSnapshot> ranks, SharedWait& wait) {
  const GroupView view = view_of(ranks, wait.stall.group);
  const std::uint64_t number = wait.stall.call.number;
  // Nobody goes on before all have entered, whatever older reports say. Another library's broadcast is not so strict.
  if (wait.stall.call.kind != CallKind::watched && view.furthest().calls_entered() > number) return;
  for (const GroupView::Seat& seat : view.seats) {
    // One that says nothing of the group has not been asked. After the first call, all have made it.
    const bool is_stranger = seat.denies_group && number == 1;
    if (is_stranger) wait.strangers.push_back(seat.world_rank());
    if (is_stranger || (seat.is_reported() && seat.calls_entered() < number)) wait.awaited.push_back(seat.world_rank());
  }
}

/// The other end has done its part, or may have, and only the bytes are slow.
bool is_under_way(std::span<const RankSnapshot> ranks, int waiter, const MessageWait& wait) {
  const Activity& own = ranks[static_cast<std::size_t>(waiter)].activity;
  const auto has_other_end = [&](const RankSnapshot& peer) {
    const LinkTraffic* link = own.link_to(*peer.who.rank, mailbox_links);
    if (link != nullptr && link->awaited && peer.activity.owes(waiter, *link)) return true;
    return std::ranges::any_of(peer.activity.messages, [&](const MessageWait& theirs) {
      return are_paired(wait, waiter, theirs, *peer.who.rank) || are_paired(theirs, *peer.who.rank, wait, waiter);
    });
  };
  if (wait.call.root == any_rank) return std::ranges::any_of(ranks, has_other_end);
  return has_other_end(ranks[static_cast<std::size_t>(wait.call.root)]);
}

void find_awaited(std::span<const RankSnapshot> ranks, SharedWait& wait) {
  if (!is_message(wait.stall.call)) return find_absent_members(ranks, wait);
  wait.awaited = {wait.stall.call.root};
  if (!wait.is_for_any()) return;
  wait.awaited = members_of(wait.stall.group, static_cast<int>(ranks.size()));
  std::erase_if(wait.awaited, [&](int rank) {
    return ranks[static_cast<std::size_t>(rank)].has_left || (wait.waiters.size() == 1 && rank == wait.waiters.front());
  });
}

bool has_several_ways_out(const SharedWait& wait) { return wait.is_for_any() && wait.awaited.size() > 1; }

}  // namespace

SharedWait find_wait(std::span<const RankSnapshot> ranks, int waiter, const StalledCall& stall) {
  SharedWait wait{stall, {waiter}};
  if (!is_message(stall.call) || !is_under_way(ranks, waiter, stall)) find_awaited(ranks, wait);
  return wait;
}

std::vector<SharedWait> find_waits(std::span<const RankSnapshot> ranks) {
  std::vector<SharedWait> waits;
  std::vector<bool> are_under_way;
  std::map<std::tuple<GroupId, std::uint64_t, int, bool, bool>, std::size_t> places;
  for (const RankSnapshot& rank : ranks) {
    if (rank.has_left) continue;
    for (const StalledCall& stall : rank.activity.stalls()) {
      const bool under_way = is_message(stall.call) && is_under_way(ranks, *rank.who.rank, stall);
      const auto [place, is_new] = places.try_emplace(
          {stall.group.id, signature(stall.call), stall.call.tag, stall.in_background, under_way}, waits.size());
      if (is_new) {
        waits.push_back({stall});
        are_under_way.push_back(under_way);
      }
      std::vector<int>& waiters = waits[place->second].waiters;
      if (waiters.empty() || waiters.back() != rank.who.rank) waiters.push_back(*rank.who.rank);
    }
  }
  for (std::size_t index = 0; index < waits.size(); ++index) {
    if (!are_under_way[index]) find_awaited(ranks, waits[index]);
  }
  return waits;
}

WaitStep::WaitStep(int waiting_rank, int awaited_rank, const SharedWait& wait)
    : waiter(waiting_rank),
      awaited(awaited_rank),
      stall(wait.stall),
      awaits_stranger(std::ranges::binary_search(wait.strangers, awaited_rank)),
      waiters(static_cast<int>(wait.waiters.size())) {}

std::string describe(const WaitStep& step) {
  return fmt::format("rank {} waits for rank {} in {}{}", step.waiter, step.awaited,
                     describe(step.stall.call, step.stall.group),
                     step.awaits_stranger ? fmt::format(", which rank {} has not made", step.awaited) : "");
}

std::string describe(const WaitChain& chain) {
  constexpr std::size_t at_each_end = 3;
  std::string text;
  for (std::size_t index = 0; index < chain.size(); ++index) {
    if (index == at_each_end && chain.size() > 2 * at_each_end + 2) {
      text += fmt::format("; and so on through {} more ranks", chain.size() - 2 * at_each_end);
      index = chain.size() - at_each_end;
    }
    text += (index == 0 ? "" : "; ") + describe(chain[index]);
  }
  return text;
}

WaitGraph::WaitGraph(std::vector<SharedWait> waits, int world_size)
    : waits_(std::move(waits)), nodes_(static_cast<std::size_t>(world_size)) {
  for (const SharedWait& wait : waits_) {
    if (wait.stall.in_background || wait.awaited.empty()) continue;
    for (const int rank : wait.waiters) node(rank).waits.push_back(&wait);
    for (const int rank : wait.awaited) node(rank).awaited_in.push_back(&wait);
  }
  find_the_stuck();
}

void WaitGraph::find_the_stuck() {
  std::vector<std::size_t> parts_done(waits_.size());
  std::vector<std::size_t> waits_ended(nodes_.size());
  std::vector<int> freed;
  for (int rank = 0; rank < std::ssize(nodes_); ++rank) {
    node(rank).is_stuck = !node(rank).waits.empty();
    if (!node(rank).is_stuck) freed.push_back(rank);
  }
  for (std::size_t next = 0; next < freed.size(); ++next) {
    for (const SharedWait* wait : node(freed[next]).awaited_in) {
      const std::size_t needed = wait->is_for_any() ? 1 : wait->awaited.size();
      if (++parts_done[static_cast<std::size_t>(wait - waits_.data())] != needed) continue;
      for (const int rank : wait->waiters) {
        if (++waits_ended[static_cast<std::size_t>(rank)] < node(rank).waits.size()) continue;
        node(rank).is_stuck = false;
        freed.push_back(rank);
      }
    }
  }
}

WaitGraph::Reach WaitGraph::reach(int waiter, const SharedWait& start, bool through_any) const {
  Reach reach;
  reach.start_ = &start;
  reach.arrivals_.resize(nodes_.size());
  std::set<const SharedWait*> followed;
  const auto follow = [&](int from, const SharedWait& wait) {
    if ((!through_any && has_several_ways_out(wait)) || !followed.insert(&wait).second) return;
    for (const int rank : wait.awaited) {
      Reach::Arrival& arrival = reach.arrivals_[static_cast<std::size_t>(rank)];
      if (arrival.wait != nullptr) continue;
      arrival = {from, &wait};
      reach.ranks_.push_back(rank);
    }
  };
  follow(waiter, start);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows on the way.
  for (std::size_t next = 0; next < reach.ranks_.size(); ++next) {
    const int rank = reach.ranks_[next];
    for (const SharedWait* wait : waits_of(rank)) follow(rank, *wait);
  }
  return reach;
}

WaitChain WaitGraph::Reach::chain_to(int rank) const {
  WaitChain chain;
  for (const SharedWait* wait = nullptr; wait != start_; rank = chain.back().waiter) {
    const Arrival& arrival = arrivals_[static_cast<std::size_t>(rank)];
    wait = arrival.wait;
    chain.emplace_back(arrival.from, rank, *wait);
  }
  std::ranges::reverse(chain);
  return chain;
}

std::vector<int> WaitGraph::ends() const {
  std::set<int> ends;
  for (const SharedWait& wait : waits_) {
    // A receive is often started long before its message is due.
    if (has_several_ways_out(wait) || (wait.stall.in_background && is_message(wait.stall.call))) continue;
    for (const int rank : wait.awaited) {
      if (waits_of(rank).empty()) ends.insert(rank);
    }
  }
  return {ends.begin(), ends.end()};
}

WaitChain WaitGraph::chain_behind(int end) const {
  WaitChain chain;
  std::set<int> visited{end};
  for (int rank = end;; rank = chain.back().waiter) {
    // The whole group's call waits for everyone, so it says least, and comes last.
    std::tuple<bool, bool, bool> best;
    std::pair<int, const SharedWait*> chosen;
    for (const SharedWait* wait : node(rank).awaited_in) {
      if (has_several_ways_out(*wait)) continue;
      for (const int waiter : wait->waiters) {
        const std::tuple merit(true, !wait->is_whole_group_call(), !node(waiter).awaited_in.empty());
        if (merit <= best || visited.contains(waiter)) continue;
        best = merit;
        chosen = {waiter, wait};
      }
    }
    if (chosen.second == nullptr) break;
    visited.insert(chosen.first);
    chain.emplace_back(chosen.first, rank, *chosen.second);
  }
  std::ranges::reverse(chain);
  return chain;
}

WaitStep WaitGraph::step_that_holds(int rank) const {
  const auto is_held = [this](int other) { return is_stuck(other); };
  for (const SharedWait* wait : waits_of(rank)) {
    if (wait->is_for_any() && !std::ranges::all_of(wait->awaited, is_held)) continue;
    const auto other = std::ranges::find_if(wait->awaited, [&](int each) { return each != rank && is_held(each); });
    if (other != wait->awaited.end()) return {rank, *other, *wait};
    if (std::ranges::binary_search(wait->awaited, rank)) return {rank, rank, *wait};
  }
  return {};
}

WaitChain WaitGraph::cycle_ahead_of(int rank) const {
  WaitChain path;
  for (std::set<int> visited; visited.insert(rank).second; rank = path.back().awaited) {
    path.push_back(step_that_holds(rank));
  }
  path.erase(path.begin(), std::ranges::find(path, rank, &WaitStep::waiter));
  std::ranges::rotate(path, std::ranges::min_element(path, {}, &WaitStep::waiter));
  return path;
}

WaitChain WaitGraph::any_cycle() const {
  const auto stuck = std::ranges::find(nodes_, true, &Node::is_stuck);
  return stuck == nodes_.end() ? WaitChain{} : cycle_ahead_of(static_cast<int>(stuck - nodes_.begin()));
}

}  // namespace rallypoint::detail
