#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace rallypoint::detail {

/// The part of libcuda.so.1 that we use, declared here so that the build needs no toolkit. Handles and device
/// addresses are plain pointers.
struct CudaDriver {
  using Result = int;
  static constexpr Result success = 0;
  static constexpr Result not_ready = 600;
  static constexpr unsigned event_without_timing = 2;
  static constexpr int pointer_memory_type = 2;
  static constexpr int pointer_allocation_id = 7;
  static constexpr int pointer_is_managed = 8;
  static constexpr int pointer_device = 9;
  static constexpr int pointer_is_legacy_ipc_capable = 10;
  static constexpr unsigned device_memory = 2;
  static constexpr unsigned stream_without_blocking = 1;
  static constexpr std::size_t per_thread_stream = 2;
  static constexpr int relaxed_capture = 2;

  Result (*init)(unsigned flags);
  Result (*error_string)(Result, const char** text);
  Result (*device_count)(int* count);
  Result (*device)(int* device, int ordinal);
  Result (*device_name)(char* name, int size, int device);
  Result (*device_uuid)(std::array<std::byte, 16>* uuid, int device);
  Result (*retain_primary_context)(void** context, int device);
  Result (*push_context)(void* context);
  Result (*pop_context)(void** context);
  Result (*current_device)(int* device);
  Result (*pointer_attributes)(unsigned count, int* attributes, void** values, const void* pointer);
  Result (*allocate_pinned)(void** memory, std::size_t size, unsigned flags);
  Result (*download)(void* host, const void* device, std::size_t size, void* stream);
  Result (*upload)(void* device, const void* host, std::size_t size, void* stream);
  Result (*create_stream)(void** stream, unsigned flags);
  Result (*destroy_stream)(void* stream);
  Result (*stream_context)(void* stream, void** context);
  Result (*wait_for_event)(void* stream, void* event, unsigned flags);
  Result (*is_capturing)(void* stream, int* status);
  Result (*exchange_capture_mode)(int* mode);
  Result (*create_event)(void** event, unsigned flags);
  Result (*record_event)(void* event, void* stream);
  Result (*query_event)(void* event);
  Result (*destroy_event)(void* event);

  /// Throws `device` unless `result` is success. `action` completes "CUDA could not ...".
  void check(Result result, std::string_view action) const;
  [[nodiscard]] int count_devices() const;
};

/// Loads and initialises the driver, or throws `device`.
const CudaDriver& cuda_driver();

}  // namespace rallypoint::detail
