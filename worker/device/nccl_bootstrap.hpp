#pragma once

#include <string>

#include "worker/device/device_caller.hpp"
#include "worker/device/gpu.hpp"
#include "worker/device/nccl_library.hpp"

namespace rallypoint::detail {

/// Whether NCCL_LAUNCH_ORDER_IMPLICIT is on.
bool nccl_orders_launches();

/// Equal for the ranks that NCCL would refuse as sharing a GPU; empty if it was told to allow that.
std::string gpu_identity(const NcclLibrary& nccl, const Gpu& gpu);

/// Refuses NCCL variables that defeat deadlines, and warns of those that defeat fresh ids.
void check_nccl_environment(const Logger& log);

/// A collective, numbered like `bootstrap_call`: rank 0 makes an id, and all get it unless their versions or GPUs
/// conflict.
NcclLibrary::UniqueId share_unique_id(Group& group, const NcclLibrary& nccl, const std::string& gpu,
                                      const Operation& bootstrap_call);

}  // namespace rallypoint::detail
