#include "worker/device/staging.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "common/base/data_type.hpp"
#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "worker/device/cuda_driver.hpp"
#include "worker/device/pinned_buffer.hpp"

namespace rallypoint::detail {
namespace {

void wait_for_event(const DeviceCaller& caller, const CudaEvent& event, Duration timeout) {
  if (poll_until(caller, timeout, [&] { return event.reached(); })) return;
  const std::string what = fmt::format(
      "waited {} for its own CUDA stream; look for a kernel that does not end, or raise timeout", describe(timeout));
  raise(caller.backend.fail(blame(ErrorCode::timeout, caller.backend.membership().who(), what)));
}

template <class Byte>
std::vector<std::span<Byte>> split_by_rank(std::span<Byte> whole, const DeviceCall& work, std::size_t world_size) {
  std::vector<std::span<Byte>> blocks;
  for (std::size_t rank = 0, offset = 0; rank < world_size; offset += blocks[rank++].size()) {
    blocks.push_back(
        whole.subspan(offset, work.block_sizes.empty() ? whole.size() / world_size : work.block_sizes[rank]));
  }
  return blocks;
}

/// Every collective reads some blocks of device memory and writes some. Chunk k is the same collective on the k-th
/// piece of each block, packed together, so that all ranks have their share of work in every chunk.
class StagedCall {
 public:
  StagedCall(const DeviceCaller& caller, const Gpu& gpu, const DeviceCall& work)
      : caller_(caller), work_(work), space_(gpu) {
    find_blocks(caller.group);
    const std::size_t width = size_of(work.call.type);
    // All ranks must cut alike, also where only a root has a block for each.
    const std::size_t blocks = in_place() ? 1 : caller.group.size();
    piece_bytes_ = PinnedBuffer::chunk_bytes / blocks / width * width;
    if (piece_bytes_ == 0) throw Error(ErrorCode::unsupported, "the group is too large for staging; use NCCL");
    const auto cover = [&](std::size_t size) { chunks_ = std::max(chunks_, (size + piece_bytes_ - 1) / piece_bytes_); };
    for (const auto& block : sources_) cover(block.size());
    for (const auto& block : targets_) cover(block.size());
  }

  void run() {
    download(0);
    for (std::size_t chunk = 0; chunk < chunks_; ++chunk) {
      // The stream puts this after the upload of the previous chunk, which used the same slot.
      if (chunk + 1 < chunks_) download(chunk + 1);
      wait_for_event(caller_, space_.slot_for(chunk).copied, work_.timeout);
      exchange(chunk);
      upload(chunk);
    }
    wait_for_event(caller_, space_.slot_for(chunks_ - 1).copied, work_.timeout);
  }

 private:
  void find_blocks(const Group& self) {
    switch (work_.call.kind) {
      case CallKind::allreduce:
        sources_ = {work_.output};
        targets_ = {work_.output};
        return;
      case CallKind::broadcast:
        if (work_.call.root == self.rank()) sources_ = {work_.output};
        if (work_.call.root != self.rank()) targets_ = {work_.output};
        return;
      case CallKind::reduce:
        sources_ = {work_.input};
        targets_ = {work_.output};
        return;
      case CallKind::alltoall:
        sources_ = split_by_rank(work_.input, work_, self.size());
        targets_ = split_by_rank(work_.output, work_, self.size());
        return;
      case CallKind::gather:
      case CallKind::allgather:
      case CallKind::allgatherv:
        sources_ = {work_.input};
        targets_ = split_by_rank(work_.output, work_, self.size());
        return;
      case CallKind::scatter:
      case CallKind::reduce_scatter:
        sources_ = split_by_rank(work_.input, work_, self.size());
        targets_ = {work_.output};
        return;
      default:
        throw Error(ErrorCode::unsupported, describe(work_.call) + " does not run on a device");
    }
  }

  [[nodiscard]] bool in_place() const {
    return work_.call.kind == CallKind::allreduce || work_.call.kind == CallKind::broadcast ||
           work_.call.kind == CallKind::reduce;
  }

  /// The bytes that the call's count stands for in this chunk.
  [[nodiscard]] std::size_t counted_bytes(std::size_t chunk) const {
    const CallKind kind = work_.call.kind;
    if (kind == CallKind::reduce_scatter) return packed_size(sources_, chunk);
    if (kind == CallKind::scatter || kind == CallKind::broadcast) return piece(work_.output, chunk).size();
    return piece(sources_.front(), chunk).size();
  }

  template <class Byte>
  [[nodiscard]] std::span<Byte> piece(std::span<Byte> block, std::size_t chunk) const {
    const std::size_t start = std::min(block.size(), chunk * piece_bytes_);
    return block.subspan(start, std::min(block.size() - start, piece_bytes_));
  }

  template <class Byte>
  [[nodiscard]] std::size_t packed_size(const std::vector<std::span<Byte>>& blocks, std::size_t chunk) const {
    std::size_t size = 0;
    for (const std::span<Byte> block : blocks) size += piece(block, chunk).size();
    return size;
  }

  void download(std::size_t chunk) {
    PinnedBuffer::Slot& slot = space_.slot_for(chunk);
    std::byte* next = in_place() ? slot.output : slot.input;
    for (const std::span<const std::byte> block : sources_) {
      const std::span from = piece(block, chunk);
      if (from.empty()) continue;
      cuda_.check(cuda_.download(next, from.data(), from.size(), work_.stream), "copy from the GPU");
      next += from.size();
    }
    slot.copied.place(work_.stream);
  }

  void upload(std::size_t chunk) {
    PinnedBuffer::Slot& slot = space_.slot_for(chunk);
    const std::byte* next = slot.output;
    for (const std::span<std::byte> block : targets_) {
      const std::span to = piece(block, chunk);
      if (to.empty()) continue;
      cuda_.check(cuda_.upload(to.data(), next, to.size(), work_.stream), "copy to the GPU");
      next += to.size();
    }
    slot.copied.place(work_.stream);
  }

  void exchange(std::size_t chunk) {
    const PinnedBuffer::Slot& slot = space_.slot_for(chunk);
    Operation operation{.call = work_.call, .timeout = work_.timeout};
    if (!in_place()) operation.input = {slot.input, packed_size(sources_, chunk)};
    if (work_.call.kind == CallKind::reduce) operation.input = {slot.output, packed_size(sources_, chunk)};
    operation.output = {slot.output, in_place() ? piece(work_.output, chunk).size() : packed_size(targets_, chunk)};

    const std::size_t width = size_of(work_.call.type);
    std::vector<std::size_t> counts;
    const std::function<void*(std::size_t)> allocate = [&](std::size_t) { return slot.output; };
    if (work_.call.kind == CallKind::allgatherv) {
      operation.allocate = &allocate;
      operation.sizes = &counts;
    } else {
      operation.call.count = counted_bytes(chunk) / width;
      if (!work_.block_sizes.empty()) {
        for (const std::span<const std::byte> block : sources_) counts.push_back(piece(block, chunk).size() / width);
        operation.counts = counts;
      }
    }
    // Calls of different sizes would otherwise agree until the shorter one ran out.
    if (chunks_ > 1) {
      operation.call.shape = signature(work_.call);
      operation.call.label = shortened("part of " + describe(work_.call), limits::label_bytes);
    }
    caller_.group.perform(operation);
  }

  const CudaDriver& cuda_ = cuda_driver();
  const DeviceCaller& caller_;
  const DeviceCall& work_;
  PinnedBuffer space_;
  std::vector<std::span<const std::byte>> sources_;
  std::vector<std::span<std::byte>> targets_;
  std::size_t piece_bytes_ = 0;
  std::size_t chunks_ = 1;
};

}  // namespace

void perform_staged(const DeviceCaller& caller, const Gpu& gpu, const DeviceCall& work) {
  StagedCall(caller, gpu, work).run();
}

void wait_for_stream(const DeviceCaller& caller, void* stream, Duration timeout) {
  CudaEvent end;
  end.place(stream);
  wait_for_event(caller, end, timeout);
}

}  // namespace rallypoint::detail
