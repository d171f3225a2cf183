#pragma once

#include <cstddef>
#include <memory>

#include "common/base/descriptor.hpp"
#include "common/base/logger.hpp"
#include "worker/algorithms/team.hpp"

namespace rallypoint::detail {

struct Unmap {
  std::size_t size = 0;
  void operator()(std::byte* memory) const noexcept;
};

/// Zeroed memory that a forked child does not keep.
using Mapping = std::unique_ptr<std::byte, Unmap>;

/// For the threads of this process.
Mapping map_private_memory(std::size_t size);

/// A file with no name in any file system, so that it goes with the last process, however that ends.
Descriptor create_shared_memory(std::size_t size);
Mapping map_shared_memory(const Descriptor& file, std::size_t size);

/// A collective of the ranks of one host: gives all of them the same memory, or logs why not and gives all of them
/// none.
Mapping share_host_memory(Team& host, bool is_leader, std::size_t size, const Logger& log);

}  // namespace rallypoint::detail
