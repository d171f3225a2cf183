#pragma once

#include <algorithm>
#include <numeric>

#include "tests/sim/network.hpp"
#include "tests/sim/script.hpp"

namespace rallypoint::detail::sim {

/// Scripts that cannot deadlock, since all ranks take their parts of one list of events in its order.
inline Script random_script(std::uint64_t seed, int rank, int world_size) {
  Dice dice(seed);
  Script script;
  const int events = 1 + dice.below(6);
  for (int event = 0; event < events; ++event) {
    std::vector<int> ranks(static_cast<std::size_t>(world_size));
    std::iota(ranks.begin(), ranks.end(), 0);
    for (int index = 1; index < world_size; ++index) std::swap(ranks[index], ranks[dice.below(index + 1)]);
    ranks.resize(std::min(world_size, 2 + dice.below(3)));
    const std::string name = std::to_string(event);
    const bool is_message = dice.one_in(2) && world_size > 1;
    const std::uint64_t bytes = dice.one_in(2) ? large : 1;
    const int source = dice.one_in(3) ? any_rank : ranks.front();
    const bool is_repeated = dice.one_in(3);
    for (const int member : ranks) {
      const Duration delay = dice.one_in(4) ? dice.up_to(700ms) : 0ms;
      const auto waiter = static_cast<Act::Waiter>(dice.one_in(3) ? dice.below(3) : 0);
      if (member != rank) continue;
      script.push_back(sleep_for(delay));
      if (is_message) {
        if (rank == ranks[0]) script.push_back(send_to(ranks[1], event, bytes).waited_for_by(waiter));
        if (rank == ranks[1]) script.push_back(receive_from(source, event, bytes).waited_for_by(waiter));
      } else if (is_repeated) {
        script.insert(script.end(), {call_on(ranks, name), call_on(ranks, name), leave_group(ranks, name)});
      } else {
        script.push_back(call_on(ranks, name).waited_for_by(waiter));
      }
    }
  }
  return script;
}

/// What one rank can get wrong. Each comes after the random part, which it therefore cannot disturb.
enum class Slip { odd_group_call, wrong_list, chain, cycle, orphan, count };

/// `position` counts from the rank that slips, which has 0.
inline Script ending_with(Slip slip, int position, int culprit, int world_size) {
  const auto rank_at = [&](int each) { return (culprit + each) % world_size; };
  std::vector<int> all(static_cast<std::size_t>(world_size));
  std::iota(all.begin(), all.end(), 0);
  Script script{call_on(all, "meet")};
  if (slip == Slip::odd_group_call) script.push_back(call_on(all, "meet", position == 0 ? 2 : 1));
  if (slip == Slip::wrong_list) {
    if (position == 0) std::ranges::reverse(all);
    script.push_back(call_on(all, "list"));
  }
  if (slip == Slip::chain) {
    script.push_back(position == 0       ? sleep_for(20s)
                     : position % 2 == 0 ? receive_from(rank_at(position - 1), 99)
                                         : call_on({rank_at(position - 1), rank_at(position)}, "link"));
  }
  if (slip == Slip::cycle && position < 2) script.push_back(send_to(rank_at(1 - position), 99, large));
  if (slip == Slip::orphan && position == 0) script.push_back(send_to(rank_at(1), 99));
  return script;
}

}  // namespace rallypoint::detail::sim
