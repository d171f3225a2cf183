#include "worker/device/pinned_buffer.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <list>
#include <memory>
#include <mutex>

#include "worker/device/cuda_driver.hpp"

namespace rallypoint::detail {
namespace {

/// No two allocations of a process have the same. 0 for memory that CUDA does not know.
unsigned long long allocation_id_of(const void* memory) {
  unsigned long long id = 0;
  int attribute = CudaDriver::pointer_allocation_id;
  void* value = &id;
  cuda_driver().check(cuda_driver().pointer_attributes(1, &attribute, &value, memory), "look up pinned memory");
  return id;
}

}  // namespace

struct PinnedBuffer::Area {
  int device = 0;
  unsigned long long allocation_id = 0;
  std::array<Slot, 2> slots{};
  std::atomic<bool> borrowed = true;

  /// cudaDeviceReset takes the memory and the events away.
  [[nodiscard]] bool still_exists() const { return allocation_id_of(slots.front().input) == allocation_id; }

  /// A call that failed may have left copies on its stream.
  [[nodiscard]] bool is_free() const {
    return !borrowed && std::ranges::all_of(slots, [](const Slot& slot) { return slot.copied.reached(); });
  }
};

PinnedBuffer::PinnedBuffer(const Gpu& gpu) {
  static std::mutex mutex;
  // Never destroyed: at exit the driver may be gone first.
  static auto& pool = *new std::list<std::unique_ptr<Area>>;
  std::unique_lock lock(mutex);
  for (const std::unique_ptr<Area>& area : pool) {
    if (area->device != gpu.ordinal() || !area->still_exists() || !area->is_free()) continue;
    area_ = area.get();
    area_->borrowed = true;
    return;
  }
  lock.unlock();

  auto area = std::make_unique<Area>();
  area->device = gpu.ordinal();
  void* memory = nullptr;
  cuda_driver().check(cuda_driver().allocate_pinned(&memory, area->slots.size() * 2 * chunk_bytes, 0),
                      "pin host memory for staging");
  area->allocation_id = allocation_id_of(memory);
  for (auto* next = static_cast<std::byte*>(memory); Slot & slot : area->slots) {
    slot.input = next;
    slot.output = next + chunk_bytes;
    next += 2 * chunk_bytes;
  }
  lock.lock();
  area_ = pool.emplace_back(std::move(area)).get();
}

PinnedBuffer::~PinnedBuffer() { area_->borrowed = false; }

PinnedBuffer::Slot& PinnedBuffer::slot_for(std::size_t chunk) { return area_->slots[chunk % area_->slots.size()]; }

}  // namespace rallypoint::detail
