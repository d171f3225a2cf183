#pragma once

#include <memory>
#include <vector>

#include "worker/algorithms/team.hpp"
#include "worker/transport/tcp/link.hpp"
#include "worker/transport/waiter.hpp"

namespace rallypoint::detail {

/// The executor: runs schedules over TCP links, on the caller's thread. `links` matches `slot.neighbour_ranks`.
/// `wake_fd` is an eventfd that ends a sleep.
std::unique_ptr<Team> make_tcp_team(const TeamSlot& slot, std::vector<Link*> links, CallContext& context, int wake_fd);

}  // namespace rallypoint::detail
