#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <vector>

#include "common/topology/topology.hpp"
#include "worker/algorithms/hierarchy.hpp"
#include "worker/transport/shm/shm_exchange.hpp"

namespace rallypoint::detail {

/// One rank's teams in the memory that its host shares. A host with more ranks than fit in one exchange has several,
/// whose first members share a further exchange, and so on.
class ShmTeams {
 public:
  static std::size_t bytes_for(int local_world_size);
  ShmTeams(std::byte* memory, const Placement& placement, CallContext& context);

  /// From the lowest upwards. They must not outlive this object.
  std::vector<Level> take_levels() { return std::move(levels_); }
  /// Null unless one exchange holds the whole group.
  std::unique_ptr<Shuffler> take_shuffler() { return std::move(shuffler_); }
  void leave(const std::optional<Failure>& cause);
  /// Safe from any thread.
  void wake_all() const;

 private:
  std::deque<ShmExchange> exchanges_;
  std::vector<Level> levels_;
  std::unique_ptr<Shuffler> shuffler_;
};

}  // namespace rallypoint::detail
