#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "worker/device/cuda_driver.hpp"

namespace rallypoint::detail {

/// A GPU and its primary context, which the CUDA runtime, PyTorch and CuPy share. The context is never released,
/// since releasing the last hold on it waits for whatever is still running.
class Gpu {
 public:
  /// Makes the GPU current on this thread, and puts back what was current before.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();
  };

  /// Throws `invalid_argument` if there is no such GPU.
  explicit Gpu(int ordinal);

  [[nodiscard]] int ordinal() const { return ordinal_; }
  [[nodiscard]] std::string uuid() const;
  /// Why this GPU cannot work on `buffer`, if it cannot. A kernel that found out would take the context with it.
  [[nodiscard]] std::optional<std::string> find_fault(std::span<const std::byte> buffer) const;
  /// Throws `invalid_argument` for a stream on which completion could not be watched. This GPU must be current.
  void check_stream(void* stream) const;

 private:
  int ordinal_;
  int device_ = 0;
  void* context_ = nullptr;
};

/// Whether this is cudaStreamPerThread, which means another stream on each thread.
bool is_per_thread(void* stream);

/// For a thread of our own, whose CUDA calls would otherwise spoil a graph that another thread is capturing.
void ignore_graph_captures();

using CudaHandle = std::unique_ptr<void, CudaDriver::Result (*)(void*)>;

/// A stream of the GPU that was current when it was made.
class CudaStream {
 public:
  CudaStream();
  [[nodiscard]] void* handle() const { return stream_.get(); }

 private:
  CudaHandle stream_{nullptr, cuda_driver().destroy_stream};
};

/// Marks a point in a stream of the GPU that was current when it was made.
class CudaEvent {
 public:
  CudaEvent();
  void place(void* stream);
  /// Makes what is put on `stream` from now on wait until the mark is reached.
  void make_stream_wait(void* stream) const;
  /// Whether the stream has passed it; true if it was never placed.
  [[nodiscard]] bool reached() const;

 private:
  CudaHandle event_{nullptr, cuda_driver().destroy_event};
};

}  // namespace rallypoint::detail
