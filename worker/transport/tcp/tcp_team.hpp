#pragma once

#include <memory>
#include <vector>

#include "worker/algorithms/team.hpp"
#include "worker/transport/bell.hpp"
#include "worker/transport/tcp/link.hpp"
#include "worker/transport/waiter.hpp"

namespace rallypoint::detail {

/// The executor: runs schedules over TCP links, on the caller's thread. `links` matches `slot.neighbour_ranks`.
std::unique_ptr<Team> make_tcp_team(const TeamSlot& slot, std::vector<Link*> links, CallContext& context,
                                    const Bell& bell);

}  // namespace rallypoint::detail
