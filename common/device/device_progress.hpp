#pragma once

#include "common/base/fields.hpp"

namespace rallypoint {

/// How far a rank has come with its device calls in this generation, as it tells the tracker.
struct DeviceProgress {
  /// The rank is waiting for NCCL to launch a call.
  bool in_launch = false;

  RP_FIELDS(in_launch)
};

}  // namespace rallypoint
