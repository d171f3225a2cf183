#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace rallypoint {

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

 private:
  int ordinal_;
  int device_ = 0;
  void* context_ = nullptr;
};

/// Throws `invalid_argument` for a stream on which completion could not be watched. Needs a current GPU.
void check_stream(void* stream);

/// Marks a point in a stream of the GPU that was current when it was made.
class StreamMark {
 public:
  StreamMark();
  void place(void* stream);
  /// Whether the stream has passed it; true if it was never placed.
  [[nodiscard]] bool reached() const;

 private:
  struct Destroy {
    void operator()(void* event) const;
  };
  std::unique_ptr<void, Destroy> event_;
};

}  // namespace rallypoint
