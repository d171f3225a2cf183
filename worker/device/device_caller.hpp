#pragma once

#include "worker/group/worker.hpp"

namespace rallypoint::detail {

/// The thread that makes a device call, and the group that it makes it on.
struct DeviceCaller : CallingThread {
  explicit DeviceCaller(Group& group) : CallingThread(group.worker().caller()), group(group) {}

  Group& group;
};

}  // namespace rallypoint::detail
