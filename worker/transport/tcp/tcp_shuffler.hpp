#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "worker/algorithms/shuffler.hpp"
#include "worker/transport/bell.hpp"
#include "worker/transport/tcp/link.hpp"

namespace rallypoint::detail {

/// What a shuffler needs of its engine. Both are steps of the current call.
struct ShuffleSupport {
  /// The links to these ranks, made if need be. Each of those ranks asks for this one in the same step.
  std::function<std::vector<Link*>(std::span<const int> ranks)> links_to;
  /// Every rank's position.
  std::function<std::span<const int>()> positions;
};

/// Short blocks travel together, up and down the tree of links that the group already has. A long one goes straight to
/// its receiver, on a link that is made for it.
std::unique_ptr<Shuffler> make_tcp_shuffler(const Placement& placement, ShuffleSupport support, CallContext& context,
                                            const Bell& bell);

}  // namespace rallypoint::detail
