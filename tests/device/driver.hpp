#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/device/stand_in/nvidia.hpp"

// Test programs look NVIDIA's functions up by name, so that one binary runs on a GPU and on the stand-in.
#define FUNCTION_IN(library, name) find_function<decltype(name)>(library, #name)
#define NCCL(name) FUNCTION_IN(nccl_library(), name)
#define CUDA(name, ...) expect_success(FUNCTION_IN("libcuda.so.1", name)(__VA_ARGS__), #name)

template <class Function>
Function* find_function(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_NODELETE);
  void* function = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (function == nullptr) throw std::runtime_error(std::string("cannot load ") + name + " from " + library);
  return reinterpret_cast<Function*>(function);
}

/// The NCCL that the library has loaded, by the name under which `dlopen` finds it.
inline const char* nccl_library() {
  const char* named = secure_getenv("RALLYPOINT_NCCL_PATH");
  return named != nullptr ? named : "libnccl.so.2";
}

inline void expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("expected " + what);
}

inline void expect_success(int result, const char* call) {
  if (result != 0) throw std::runtime_error(std::string(call) + " returned " + std::to_string(result));
}

inline int count_gpus() {
  int count = 0;
  CUDA(cuInit, 0);
  CUDA(cuDeviceGetCount, &count);
  return count;
}

/// Makes `device` current, and returns a new stream on it.
inline CUstream use_gpu(int device) {
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUDA(cuDevicePrimaryCtxRetain, &context, device);
  CUDA(cuCtxSetCurrent, context);
  CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(std::size_t size) : size_(size) {
    if (size != 0) CUDA(cuMemAlloc_v2, &address_, size * sizeof(T));
  }
  DeviceArray(const std::vector<T>& values, CUstream stream) : DeviceArray(values.size()) {
    if (size_ != 0) CUDA(cuMemcpyHtoDAsync_v2, address_, values.data(), size_ * sizeof(T), stream);
  }
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() {
    if (size_ != 0) free_(address_);
  }

  [[nodiscard]] CUdeviceptr address() const { return address_; }
  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(address_); }
  [[nodiscard]] std::size_t size() const { return size_; }

  [[nodiscard]] std::vector<T> read(CUstream stream) const {
    std::vector<T> values(size_);
    if (size_ != 0) CUDA(cuMemcpyDtoHAsync_v2, values.data(), address_, size_ * sizeof(T), stream);
    return values;
  }

 private:
  decltype(cuMemFree_v2)* free_ = FUNCTION_IN("libcuda.so.1", cuMemFree_v2);
  CUdeviceptr address_ = 0;
  std::size_t size_;
};

/// Polls a non-blocking communicator until `result` is final, and expects success.
inline void settle(decltype(ncclCommGetAsyncError)* get_state, ncclComm_t comm, ncclResult_t result = ncclInProgress) {
  while (result == ncclInProgress) expect_success(get_state(comm, &result), "ncclCommGetAsyncError");
  expect_success(result, "NCCL");
}
