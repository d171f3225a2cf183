#include "worker/device/gpu.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdint>

#include "common/base/failure.hpp"
#include "common/base/secrets.hpp"

namespace rallypoint::detail {
namespace {

int device_of_context(void* context) {
  int device = 0;
  cuda_driver().check(cuda_driver().push_context(context), "look up the stream");
  const CudaDriver::Result result = cuda_driver().current_device(&device);
  cuda_driver().pop_context(&context);
  cuda_driver().check(result, "look up the stream");
  return device;
}

/// Memory of cudaMalloc. Other memory, such as PyTorch's expandable segments, may be mapped from many allocations.
bool is_plain_allocation(const void* pointer) {
  int attribute = CudaDriver::pointer_is_legacy_ipc_capable;
  unsigned is_plain = 0;
  void* value = &is_plain;
  return cuda_driver().pointer_attributes(1, &attribute, &value, pointer) == CudaDriver::success && is_plain != 0;
}

}  // namespace

Gpu::Current::Current(const Gpu& gpu) { cuda_driver().check(cuda_driver().push_context(gpu.context_), "select a GPU"); }

Gpu::Current::~Current() {
  void* context = nullptr;
  cuda_driver().pop_context(&context);
}

Gpu::Gpu(int ordinal) : ordinal_(ordinal) {
  const CudaDriver& cuda = cuda_driver();
  if (const int count = cuda.count_devices(); ordinal < 0 || ordinal >= count) {
    reject_argument(
        fmt::format("there is no GPU {}, as this process sees {}; check the device's ordinal and "
                    "CUDA_VISIBLE_DEVICES",
                    ordinal, count));
  }
  cuda.check(cuda.device(&device_, ordinal), "find the GPU");
  cuda.check(cuda.retain_primary_context(&context_, device_), "open the GPU");
}

std::string Gpu::uuid() const {
  std::array<std::byte, 16> uuid{};
  cuda_driver().check(cuda_driver().device_uuid(&uuid, device_), "identify the GPU");
  return to_hex(uuid);
}

std::optional<std::string> Gpu::find_fault(std::span<const std::byte> buffer) const {
  if (buffer.empty()) return {};
  const auto overrun = [&] {
    return fmt::format("ends before its {} bytes do; check the count and the type", buffer.size());
  };
  std::optional<std::uint64_t> first_allocation;
  for (const std::byte* end : {&buffer.front(), &buffer.back()}) {
    unsigned type = 0;
    unsigned is_managed = 0;
    int owner = 0;
    std::uint64_t allocation = 0;
    std::array attributes{CudaDriver::pointer_memory_type, CudaDriver::pointer_is_managed, CudaDriver::pointer_device,
                          CudaDriver::pointer_allocation_id};
    std::array<void*, 4> values{&type, &is_managed, &owner, &allocation};
    cuda_driver().check(cuda_driver().pointer_attributes(attributes.size(), attributes.data(), values.data(), end),
                        "look up a buffer");
    if (type != CudaDriver::device_memory && is_managed == 0) {
      if (end == buffer.data()) return "is in host memory; leave out the device for a host buffer";
      return overrun();
    }
    if (first_allocation.value_or(allocation) != allocation &&
        (is_managed != 0 || is_plain_allocation(buffer.data()))) {
      return overrun();
    }
    first_allocation = allocation;
    if (is_managed == 0 && owner != ordinal_) {
      return fmt::format("is on GPU {}, but the call names GPU {}; name the GPU that holds it", owner, ordinal_);
    }
  }
  return {};
}

void Gpu::check_stream(void* stream) const {
  int capturing = 0;
  cuda_driver().check(cuda_driver().is_capturing(stream, &capturing), "look up the stream");
  if (capturing != 0) {
    reject_argument(
        "the stream is being captured, and a graph's replays could not be checked; make this call outside it");
  }
  void* context = nullptr;
  cuda_driver().check(cuda_driver().stream_context(stream, &context), "look up the stream");
  if (context == context_) return;
  const int owner = device_of_context(context);
  reject_argument(
      owner == device_
          ? fmt::format("the stream is of another context than the primary one of GPU {}; create it with the "
                        "CUDA runtime, or with the context from cuDevicePrimaryCtxRetain current",
                        ordinal_)
          : fmt::format("the stream is on GPU {}, but the call names GPU {}; pass a stream of that GPU", owner,
                        ordinal_));
}

bool is_per_thread(void* stream) { return reinterpret_cast<std::uintptr_t>(stream) == CudaDriver::per_thread_stream; }

void ignore_graph_captures() {
  int mode = CudaDriver::relaxed_capture;
  cuda_driver().check(cuda_driver().exchange_capture_mode(&mode), "set a thread's capture mode");
}

CudaStream::CudaStream() {
  void* stream = nullptr;
  cuda_driver().check(cuda_driver().create_stream(&stream, CudaDriver::stream_without_blocking), "create a stream");
  stream_.reset(stream);
}

CudaEvent::CudaEvent() {
  void* event = nullptr;
  cuda_driver().check(cuda_driver().create_event(&event, CudaDriver::event_without_timing), "create an event");
  event_.reset(event);
}

void CudaEvent::place(void* stream) {
  cuda_driver().check(cuda_driver().record_event(event_.get(), stream), "record an event on the stream");
}

void CudaEvent::make_stream_wait(void* stream) const {
  cuda_driver().check(cuda_driver().wait_for_event(stream, event_.get(), 0), "make one stream wait for another");
}

bool CudaEvent::reached() const {
  const CudaDriver::Result state = cuda_driver().query_event(event_.get());
  if (state == CudaDriver::not_ready) return false;
  cuda_driver().check(state, "finish the work on a stream");
  return true;
}

}  // namespace rallypoint::detail
