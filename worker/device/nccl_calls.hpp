#pragma once

#include "worker/device/device_call.hpp"
#include "worker/device/nccl_library.hpp"

namespace rallypoint::detail {

/// False for the reductions that NCCL lacks: bitwise ones, and those of 16-bit integers and long double.
bool nccl_offers(const Call& call);

/// Makes the NCCL calls that `work` consists of, and leaves no group open. NCCL must offer them.
NcclLibrary::Result launch(const NcclLibrary& nccl, void* comm, const DeviceCall& work);

}  // namespace rallypoint::detail
