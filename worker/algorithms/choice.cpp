#include "worker/algorithms/choice.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "common/base/byte_units.hpp"

namespace rallypoint::detail {
namespace {

using Condition = bool (*)(const TeamShape&);

bool any_team(const TeamShape& /*team*/) { return true; }
bool tree_only_team(const TeamShape& team) { return team.tree_only(); }
bool oversubscribed_team(const TeamShape& team) { return team.oversubscribed(); }
bool rail(const TeamShape& team) { return team.spans_hosts; }
bool cube_team(const TeamShape& team) { return std::has_single_bit(static_cast<unsigned>(team.size)); }
bool oversubscribed_cube(const TeamShape& team) { return oversubscribed_team(team) && cube_team(team); }

/// A number of bytes that may grow with the team.
struct Amount {
  std::size_t fixed = 0;
  std::size_t per_member = 0;

  [[nodiscard]] std::size_t in(const TeamShape& team) const { return fixed + per_member * team.size; }
};

constexpr Amount kib(std::size_t count) { return {.fixed = count * kibibyte}; }
constexpr Amount kib_each(std::size_t count) { return {.per_member = count * kibibyte}; }
/// Members that share a CPU share its cache too.
constexpr Amount crowded_block{.fixed = 512 * kibibyte, .per_member = 64 * kibibyte};
constexpr Amount no_limit{.fixed = SIZE_MAX};

struct Rule {
  Pattern pattern;
  Condition fits;
  Amount up_to;
  Algorithm algorithm;
  Amount block = no_limit;
};

// The first rule that fits wins. Trees send the fewest messages, which is what counts when members share CPUs;
// doubling takes the fewest rounds; halving and rings move the fewest bytes through any one member. On a full network
// rings do better, because a member that is ahead never competes with another for a late one's link. In a block of
// 256 KiB a member, what one step has reduced is still in the cache when the next sends it. Between hosts there
// are no blocks, since a step must be long enough to cover the delay of a link.
// clang-format off
constexpr std::array rules{
    Rule{Pattern::allreduce,           tree_only_team,      no_limit,      tree_allreduce,             kib(256)},
    Rule{Pattern::allreduce,           oversubscribed_team, kib(128),      tree_allreduce},
    Rule{Pattern::allreduce,           any_team,            kib(64),       doubling_allreduce},
    Rule{Pattern::allreduce,           oversubscribed_cube, no_limit,      halving_doubling_allreduce, crowded_block},
    Rule{Pattern::allreduce,           cube_team,           kib_each(128), halving_doubling_allreduce},
    Rule{Pattern::allreduce,           any_team,            kib_each(32),  halving_doubling_allreduce},
    Rule{Pattern::allreduce,           rail,                no_limit,      ring_allreduce},
    Rule{Pattern::allreduce,           any_team,            no_limit,      ring_allreduce,             kib_each(256)},

    Rule{Pattern::reduce,              any_team,            no_limit,      tree_reduce,                kib(256)},

    Rule{Pattern::broadcast,           oversubscribed_team, no_limit,      tree_broadcast},
    Rule{Pattern::broadcast,           any_team,            no_limit,      doubling_broadcast},

    Rule{Pattern::unchecked_broadcast, tree_only_team,      no_limit,      unchecked_tree_broadcast,   kib(256)},
    Rule{Pattern::unchecked_broadcast, any_team,            kib_each(64),  unchecked_tree_broadcast,   kib(256)},
    Rule{Pattern::unchecked_broadcast, oversubscribed_team, no_limit,      unchecked_chain_broadcast,  kib(1024)},
    Rule{Pattern::unchecked_broadcast, any_team,            no_limit,      unchecked_chain_broadcast,  kib(256)},

    Rule{Pattern::allgather,           tree_only_team,      no_limit,      tree_allgather},
    Rule{Pattern::allgather,           oversubscribed_team, kib(64),       tree_allgather},
    Rule{Pattern::allgather,           cube_team,           kib_each(128), doubling_allgather},
    Rule{Pattern::allgather,           any_team,            kib_each(8),   tree_allgather},
    Rule{Pattern::allgather,           any_team,            no_limit,      ring_allgather},

    Rule{Pattern::reduce_scatter,      tree_only_team,      no_limit,      tree_allreduce},
    Rule{Pattern::reduce_scatter,      oversubscribed_team, kib(64),       tree_allreduce},
    Rule{Pattern::reduce_scatter,      cube_team,           kib_each(128), halving_reduce_scatter},
    Rule{Pattern::reduce_scatter,      any_team,            kib(64),       doubling_allreduce},
    Rule{Pattern::reduce_scatter,      any_team,            kib_each(8),   tree_allreduce},
    Rule{Pattern::reduce_scatter,      any_team,            no_limit,      ring_reduce_scatter},
};
// clang-format on

}  // namespace

Choice choose(Pattern pattern, const TeamShape& team, std::size_t bytes) {
  const Rule& rule = *std::ranges::find_if(rules, [&](const Rule& candidate) {
    return candidate.pattern == pattern && bytes <= candidate.up_to.in(team) && candidate.fits(team);
  });
  return {.algorithm = rule.algorithm, .block_bytes = rule.block.in(team)};
}

}  // namespace rallypoint::detail
