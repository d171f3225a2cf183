#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string_view>

#include "tests/device/stand_in/nvidia.hpp"

/// The imaginary GPUs behind the stand-ins for the CUDA driver and NCCL. docs/contributing.md has their variables.
namespace stand_in {

/// Ends the process with status 86, so that a caller who ignores results is caught too.
[[noreturn]] void broken_rule(std::string_view rule);
inline void require(bool kept, std::string_view rule) {
  if (!kept) broken_rule(rule);
}

/// Whether STAND_IN_FAULTS, a list with commas, has `name`.
bool has_fault(std::string_view name);
/// From a sequence that STAND_IN_SEED fixes.
unsigned random_below(unsigned limit);
int gpu_count();

/// A GPU's primary context has the GPU's number, and its other one that number plus this.
inline constexpr int most_gpus = 64;

/// This thread's stack of contexts. -1 stands for none.
int& top_context();
void push_context(int context);
int pop_context();
int current_device();

/// Device addresses point at pages that the host may not touch. The bytes are kept elsewhere.
std::uintptr_t allocate(std::size_t size, bool managed = false);
void release(std::uintptr_t address);
/// Frees all memory, pinned memory included.
void release_all();

struct Memory {
  /// -1 for pinned host memory.
  int device = 0;
  /// Any GPU may use it.
  bool managed = false;
  /// No later allocation has the same.
  unsigned long long id = 0;
};
std::optional<Memory> memory_at(std::uintptr_t address);
/// The range must lie within one live allocation.
std::byte* device_bytes(std::uintptr_t address, std::size_t size);

void* allocate_pinned(std::size_t size);
bool is_pinned(std::uintptr_t address);

/// A thread that frees memory holds this while it waits for the GPU's kernels, and other threads' calls wait for it.
std::mutex& driver_lock(int device);

/// Runs tasks in order, a little later, on a thread of its own. Streams last as long as the process.
class Stream {
 public:
  explicit Stream(int context);
  static Stream& create();
  /// Null is the current device's default stream, and CU_STREAM_PER_THREAD this thread's own.
  static Stream& find(CUstream handle);
  /// The same, for a use that must wait until NCCL has finished launching onto it.
  static Stream& touch(CUstream handle);
  static void wait_for_device();

  /// Both return a position for `has_passed` and `wait`.
  std::uint64_t add(std::function<void()> task);
  std::uint64_t end();
  bool has_passed(std::uint64_t position);
  void wait(std::uint64_t position);

  const int context;
  const int device = context % most_gpus;
  std::atomic<int> launches_in_progress{};
  std::atomic<bool> capturing{};

 private:
  [[noreturn]] void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  std::uint64_t completed_ = 0;
};

}  // namespace stand_in
