#pragma once

#include <rallypoint/worker.hpp>

#include "tests/device/driver.hpp"

/// A rank at work on a GPU.
struct Place {
  rallypoint::Communicator& comm;
  int device = 0;
  CUstream stream = nullptr;

  [[nodiscard]] rallypoint::CallOptions options() const { return {.cuda = rallypoint::Cuda{device, stream}}; }
};

// Each throws unless every element is what plain arithmetic says.

/// Allreduce, reduce and reduce_scatter, equal and unequal, for every type and operator.
void sweep_reductions(const Place& place);
/// Every collective, in place and not, where a rank's block has about `count` elements.
void sweep_collectives(const Place& place, std::size_t count);
