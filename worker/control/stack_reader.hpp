#pragma once

#include <functional>

#include "common/net/event_loop.hpp"
#include "common/protocol/stacks.hpp"
#include "worker/settings/worker_config.hpp"

namespace rallypoint::detail {

/// Calls `config.read_stacks` on a new thread, and then `on_read` on the loop, if that still runs. Nothing ever waits
/// for that thread, since the program may keep it waiting for good.
void read_stacks_aside(const WorkerConfig& config, EventLoop& loop, const std::function<void(Whereabouts)>& on_read);

}  // namespace rallypoint::detail
