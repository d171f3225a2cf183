#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/protocol/group_view.hpp"
#include "tracker/core/actions.hpp"
#include "tracker/core/member.hpp"

/// Asking a generation's members what they are doing. Each `group` is in rank order.
namespace rallypoint::detail {

/// With the member's questions, which it would drop on a probe without them.
inline void send_probe(action::Outbox& out, const Member& member, std::uint64_t number) {
  out.send(member.connection, wire::Probe{number, member.watch.questions});
}

/// Gives each member the questions that the others' stalls raise: about its groups, and its links that are awaited.
/// Where they are too many for one probe, each `turn` takes others.
void choose_questions(std::span<Member* const> group, std::uint64_t turn);

/// Those who have answered `probe` count as current, and nobody does if that is 0.
std::vector<RankSnapshot> snapshots_of(std::span<Member* const> group, std::uint64_t probe = 0);

/// Whether a member has left, or has begun to, at that time or later.
bool has_departure_since(std::span<Member* const> group, Instant time);

}  // namespace rallypoint::detail
