#pragma once

#include "worker/device/device_call.hpp"
#include "worker/device/gpu.hpp"
#include "worker/device/polling.hpp"

namespace rallypoint::detail {

/// Performs `work` as a series of host collectives on chunks in pinned memory. While the host works on one chunk, the
/// stream brings back the last and fetches the next. Returns when the output is complete. `gpu` must be current.
void perform_staged(const DeviceCaller& caller, const Gpu& gpu, const DeviceCall& work);

/// Waits until `stream`, of the current GPU, has done what is on it now.
void wait_for_stream(const DeviceCaller& caller, void* stream, Duration timeout);

}  // namespace rallypoint::detail
