#pragma once

#include "worker/transport/engine.hpp"

namespace rallypoint::detail {

/// Performs an allreduce or a broadcast on `operation.list`, in bounded memory. Long buffers travel where they lie, and
/// the others are packed end to end into `window`, as many at a time as it holds. The engine sees the one call in each
/// step, and all ranks take the same steps, since their lists have the same sizes.
void perform_on_list(Engine& engine, const Operation& operation, int rank, Bytes& window);

}  // namespace rallypoint::detail
