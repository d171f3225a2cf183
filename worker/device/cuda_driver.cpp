#include "worker/device/cuda_driver.hpp"

#include <fmt/format.h>
#include <rallypoint/error.hpp>

#include "worker/device/symbols.hpp"

namespace rallypoint::detail {
namespace {

CudaDriver load_driver() {
  SymbolBinder bind{open_library("libcuda.so.1")};
  if (bind.library == nullptr) {
    throw Error(ErrorCode::device, fmt::format("there is no CUDA driver ({}); install NVIDIA's driver, or start the "
                                               "container with access to a GPU",
                                               loader_error()));
  }
  CudaDriver driver{};
  bind(driver.init, "cuInit");
  bind(driver.error_string, "cuGetErrorString");
  bind(driver.device_count, "cuDeviceGetCount");
  bind(driver.device, "cuDeviceGet");
  bind(driver.device_name, "cuDeviceGetName");
  bind(driver.device_uuid, "cuDeviceGetUuid_v2");
  bind(driver.retain_primary_context, "cuDevicePrimaryCtxRetain");
  bind(driver.push_context, "cuCtxPushCurrent_v2");
  bind(driver.pop_context, "cuCtxPopCurrent_v2");
  bind(driver.current_device, "cuCtxGetDevice");
  bind(driver.pointer_attributes, "cuPointerGetAttributes");
  bind(driver.allocate_pinned, "cuMemHostAlloc");
  bind(driver.download, "cuMemcpyDtoHAsync_v2");
  bind(driver.upload, "cuMemcpyHtoDAsync_v2");
  bind(driver.create_stream, "cuStreamCreate");
  bind(driver.destroy_stream, "cuStreamDestroy_v2");
  bind(driver.stream_context, "cuStreamGetCtx");
  bind(driver.wait_for_event, "cuStreamWaitEvent");
  bind(driver.is_capturing, "cuStreamIsCapturing");
  bind(driver.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  bind(driver.create_event, "cuEventCreate");
  bind(driver.record_event, "cuEventRecord");
  bind(driver.query_event, "cuEventQuery");
  bind(driver.destroy_event, "cuEventDestroy_v2");
  if (!bind.missing.empty()) {
    throw Error(ErrorCode::device,
                fmt::format("the CUDA driver lacks {}; install a driver for CUDA 11.4 or later", bind.missing));
  }
  driver.check(driver.init(0), "start");
  return driver;
}

}  // namespace

void CudaDriver::check(Result result, std::string_view action) const {
  if (result == success) return;
  const char* text = nullptr;
  if (error_string(result, &text) != success || text == nullptr) text = "unknown error";
  throw Error(ErrorCode::device, fmt::format("CUDA could not {}: {} (error {})", action, text, result));
}

int CudaDriver::count_devices() const {
  int count = 0;
  check(device_count(&count), "count the GPUs");
  return count;
}

const CudaDriver& cuda_driver() {
  static const CudaDriver driver = load_driver();
  return driver;
}

}  // namespace rallypoint::detail
