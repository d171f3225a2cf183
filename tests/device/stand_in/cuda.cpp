// The stand-in for libcuda.so.1.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <utility>

#include "tests/device/stand_in/machine.hpp"

using stand_in::require;
using stand_in::Stream;

struct CUctx_st {};

struct CUevent_st {
  int context = 0;
  int resets_before = 0;
  Stream* stream = nullptr;
  std::uint64_t position = 0;
};

namespace {

std::array<CUctx_st, std::size_t{2} * stand_in::most_gpus> all_contexts;
std::atomic<int> resets;

int number_of(CUcontext context) { return context != nullptr ? static_cast<int>(context - all_contexts.data()) : -1; }

CUcontext context_numbered(int number) { return number >= 0 ? &all_contexts.at(number) : nullptr; }

/// Any use of an event waits for a thread that is freeing memory.
CUevent_st& use_event(CUevent event) {
  require(event->resets_before == resets, "an event is not used after a reset");
  const std::lock_guard lock(stand_in::driver_lock(event->context % stand_in::most_gpus));
  return *event;
}

/// A copy to or from pageable memory blocks until the stream has done it.
CUresult copy_on_stream(void* to, const void* from, std::size_t size, const void* host, CUstream handle) {
  Stream& stream = Stream::touch(handle);
  const std::uint64_t position = stream.add([=] { std::memcpy(to, from, size); });
  if (!stand_in::is_pinned(reinterpret_cast<std::uintptr_t>(host))) stream.wait(position);
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

CUresult cuInit(unsigned /*flags*/) { return stand_in::gpu_count() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }

CUresult cuGetErrorString(CUresult result, const char** text) {
  *text = result == CUDA_ERROR_NO_DEVICE ? "no CUDA-capable device is detected" : "an error of the stand-in";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = stand_in::gpu_count();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < stand_in::gpu_count() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  std::snprintf(name, size, "Stand-in GPU %d", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  *uuid = {};
  uuid->bytes[15] = static_cast<char>(device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = context_numbered(device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice /*device*/) {
  stand_in::release_all();
  ++resets;
  return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext* context, unsigned /*flags*/, CUdevice device) {
  stand_in::push_context(stand_in::most_gpus + device);
  *context = context_numbered(stand_in::top_context());
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  *device = stand_in::current_device();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  stand_in::top_context() = number_of(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = context_numbered(stand_in::top_context());
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  stand_in::push_context(number_of(context));
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
  *context = context_numbered(stand_in::pop_context());
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  Stream::wait_for_device();
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t size) {
  *address = stand_in::allocate(size);
  return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned /*flags*/) {
  *address = stand_in::allocate(size, true);
  return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  const std::lock_guard lock(stand_in::driver_lock(stand_in::current_device()));
  Stream::wait_for_device();
  stand_in::release(address);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** memory, size_t size, unsigned /*flags*/) {
  stand_in::current_device();
  *memory = stand_in::allocate_pinned(size);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values, CUdeviceptr address) {
  const std::optional<stand_in::Memory> memory = stand_in::memory_at(address);
  const bool is_unmanaged_device_memory = memory && memory->device >= 0 && !memory->managed;
  const bool in_pieces = is_unmanaged_device_memory && stand_in::has_fault("mapped_in_pieces");
  for (unsigned index = 0; index < count; ++index) {
    const auto answer = [&](auto value) { std::memcpy(values[index], &value, sizeof value); };
    if (attributes[index] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
      const int type = memory && memory->device >= 0 ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
      answer(memory ? type : 0);
    } else if (attributes[index] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
      answer(memory ? memory->device : -2);
    } else if (attributes[index] == CU_POINTER_ATTRIBUTE_BUFFER_ID) {
      const unsigned long long piece = in_pieces ? address / 1024 << 20U : 0;
      answer(memory ? memory->id + piece : 0);
    } else if (attributes[index] == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE) {
      answer(is_unmanaged_device_memory && !in_pieces ? 1 : 0);
    } else {
      require(attributes[index] == CU_POINTER_ATTRIBUTE_IS_MANAGED, "a pointer attribute is one that we model");
      answer(memory && memory->managed ? 1 : 0);
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return copy_on_stream(stand_in::device_bytes(to, size), from, size, from, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy_on_stream(to, stand_in::device_bytes(from, size), size, to, stream);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t size) {
  cuMemcpyHtoDAsync_v2(to, from, size, nullptr);
  return cuStreamSynchronize(nullptr);
}

CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t size) {
  cuMemcpyDtoHAsync_v2(to, from, size, nullptr);
  return cuStreamSynchronize(nullptr);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  auto* words = reinterpret_cast<unsigned*>(stand_in::device_bytes(to, count * sizeof value));
  Stream::touch(stream).add([=] { std::fill_n(words, count, value); });
  return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  Stream::touch(stream).add([=] { function(argument); });
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  *stream = reinterpret_cast<CUstream>(&Stream::create());
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  Stream::touch(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  *context = context_numbered(Stream::find(stream).context);
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  Stream::touch(stream).add([recorded = use_event(event)] {
    if (recorded.stream != nullptr) recorded.stream->wait(recorded.position);
  });
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream handle) {
  Stream& stream = Stream::touch(handle);
  return stream.has_passed(stream.end()) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream handle) {
  Stream& stream = Stream::touch(handle);
  stream.wait(stream.end());
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode /*mode*/) {
  Stream::touch(stream).capturing = true;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* /*graph*/) {
  Stream::touch(stream).capturing = false;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = Stream::touch(stream).capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  thread_local CUstreamCaptureMode current = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::swap(current, *mode);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  stand_in::current_device();
  *event = new CUevent_st{stand_in::top_context(), resets};
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  use_event(event).stream = &Stream::touch(stream);
  event->position = event->stream->end();
  require(event->context == event->stream->context, "an event and its stream are of one context");
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  use_event(event);
  return event->stream == nullptr || event->stream->has_passed(event->position) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventDestroy_v2(CUevent event) {
  delete &use_event(event);
  return CUDA_SUCCESS;
}
}
