#pragma once

#include <rallypoint/worker.hpp>

#include <cstdlib>
#include <optional>

#include "tests/conformance/reference.hpp"
#include "tests/device/driver.hpp"

namespace rallypoint::detail::conformance {

/// Whether buffers live on the CUDA stand-in's devices, as the variable CONFORMANCE_DEVICE asks.
inline bool on_device() { return std::getenv("CONFORMANCE_DEVICE") != nullptr; }

/// Where one rank keeps its buffers.
class Memory {
 public:
  explicit Memory(Communicator& comm) : comm_(comm) {
    if (!on_device()) return;
    const int device = comm.rank() % count_gpus();
    stream_ = use_gpu(device);
    options.cuda = Cuda{device, stream_};
  }

  class Block {
   public:
    Block(const Memory& memory, Bytes contents) : memory_(memory), host_(std::move(contents)) {
      if (on_device()) device_.emplace(host_, memory.stream_);
    }

    std::byte* data() { return device_ ? device_->data() : host_.data(); }

    /// A collective call where the block is on a device.
    const Bytes& read() {
      if (!device_) return host_;
      memory_.comm_.synchronize();
      host_ = device_->read(memory_.stream_);
      return host_;
    }

   private:
    const Memory& memory_;
    Bytes host_;
    std::optional<DeviceArray<std::byte>> device_;
  };

  [[nodiscard]] Block hold(Bytes contents) const { return {*this, std::move(contents)}; }
  [[nodiscard]] Block room(std::size_t size) const { return hold(Bytes(size, std::byte{0xee})); }

  CallOptions options;

 private:
  Communicator& comm_;
  CUstream stream_ = nullptr;
};

}  // namespace rallypoint::detail::conformance
