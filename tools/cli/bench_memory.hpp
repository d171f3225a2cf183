#pragma once

#include <rallypoint/worker.hpp>

#include <memory>
#include <span>

namespace rallypoint::cli {

/// One buffer for the benchmark, on the host or on a GPU.
class Memory {
 public:
  virtual ~Memory() = default;

  [[nodiscard]] virtual float* data() = 0;
  /// Where it lives, for a call's options.
  [[nodiscard]] virtual std::optional<Cuda> device() const = 0;
  virtual void write(std::span<const float> values) = 0;
  virtual void read(std::span<float> values) = 0;
};

std::unique_ptr<Memory> host_memory(std::size_t count);
/// On the GPU numbered `local_rank`, or with fewer GPUs than ranks, on a shared one.
std::unique_ptr<Memory> cuda_memory(std::size_t count, int local_rank);

}  // namespace rallypoint::cli
