#include "bench_memory.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <vector>

namespace rallypoint::cli {
namespace {

class HostMemory final : public Memory {
 public:
  explicit HostMemory(std::size_t count) : values_(count) {}

  float* data() override { return values_.data(); }
  [[nodiscard]] std::optional<Cuda> device() const override { return {}; }
  void write(std::span<const float> values) override { std::ranges::copy(values, values_.begin()); }
  void read(std::span<float> values) override { std::copy_n(values_.begin(), values.size(), values.begin()); }

 private:
  std::vector<float> values_;
};

/// Calls the CUDA driver, which is loaded only now so that the command starts on machines without one.
template <typename... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr)
    throw std::runtime_error("--device cuda needs the NVIDIA driver, and libcuda.so.1 did not load");
  auto* const function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
  if (function == nullptr) throw std::runtime_error(fmt::format("libcuda.so.1 has no {}", name));
  if (const int result = function(arguments...); result != 0) {
    throw std::runtime_error(fmt::format("{} failed with CUDA error {}; see rallypoint info", name, result));
  }
}

/// The process makes one and keeps it to its end, which is when the driver takes everything back.
class CudaMemory final : public Memory {
 public:
  CudaMemory(std::size_t count, int local_rank) {
    call_driver("cuInit", 0U);
    int devices = 0;
    call_driver("cuDeviceGetCount", &devices);
    if (devices == 0) throw std::runtime_error("--device cuda needs a GPU, and the driver shows none");
    place_.device = local_rank % devices;
    int device = 0;
    call_driver("cuDeviceGet", &device, place_.device);
    void* context = nullptr;
    call_driver("cuDevicePrimaryCtxRetain", &context, device);
    call_driver("cuCtxSetCurrent", context);
    call_driver("cuStreamCreate", &place_.stream, 0U);
    call_driver("cuMemAlloc_v2", &data_, count * sizeof(float));
  }

  float* data() override { return data_; }
  [[nodiscard]] std::optional<Cuda> device() const override { return place_; }
  void write(std::span<const float> values) override {
    call_driver("cuMemcpyHtoD_v2", data_, values.data(), values.size_bytes());
  }
  void read(std::span<float> values) override {
    call_driver("cuMemcpyDtoH_v2", values.data(), data_, values.size_bytes());
  }

 private:
  Cuda place_;
  float* data_ = nullptr;
};

}  // namespace

std::unique_ptr<Memory> host_memory(std::size_t count) { return std::make_unique<HostMemory>(count); }

std::unique_ptr<Memory> cuda_memory(std::size_t count, int local_rank) {
  return std::make_unique<CudaMemory>(count, local_rank);
}

}  // namespace rallypoint::cli
