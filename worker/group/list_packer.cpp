#include "worker/group/list_packer.hpp"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "worker/algorithms/team.hpp"

namespace rallypoint::detail {
namespace {

/// A list in which a copy stands in for each buffer that overlaps another, as tied weights do. Otherwise a later step
/// would reduce what an earlier one has already reduced.
class DisjointList {
 public:
  explicit DisjointList(std::span<const ByteSpan> list) : buffers_(list.begin(), list.end()) {
    std::vector<ByteSpan*> by_address;
    for (ByteSpan& buffer : buffers_) {
      if (!buffer.empty()) by_address.push_back(&buffer);
    }
    std::ranges::sort(by_address, std::less{}, [](const ByteSpan* buffer) { return buffer->data(); });
    const std::byte* covered_to = nullptr;
    for (ByteSpan* buffer : by_address) {
      if (std::less<const std::byte*>{}(buffer->data(), covered_to)) {
        *buffer = copies_.emplace_back(*buffer, Bytes(buffer->begin(), buffer->end())).second;
      } else {
        covered_to = buffer->data() + buffer->size();
      }
    }
  }

  [[nodiscard]] std::span<const ByteSpan> buffers() const { return buffers_; }
  void copy_back() const {
    for (const auto& [original, copy] : copies_) copy_bytes(original.data(), copy.data(), copy.size());
  }

 private:
  std::vector<ByteSpan> buffers_;
  std::vector<std::pair<ByteSpan, Bytes>> copies_;
};

class ListPacker {
 public:
  ListPacker(Engine& engine, const Operation& operation, int rank, Bytes& window)
      : engine_(engine),
        step_(operation),
        is_root_(operation.call.root == rank),
        window_(window),
        limit_(engine.packing_bytes()) {
    step_.list = {};
  }

  void add(ByteSpan buffer) {
    if (buffer.size() >= limit_) return perform_on(buffer);
    while (!buffer.empty()) {
      const ByteSpan piece = waiting_.emplace_back(clip(buffer, 0, limit_ - bytes_waiting_));
      buffer = buffer.subspan(piece.size());
      bytes_waiting_ += piece.size();
      if (bytes_waiting_ == limit_) flush();
    }
  }

  /// A list of nothing takes a step too, because its call must still be agreed on.
  void finish() {
    if (!waiting_.empty() || !has_performed_) flush();
  }

 private:
  void perform_on(ByteSpan bytes) {
    step_.output = bytes;
    engine_.perform(step_);
    has_performed_ = true;
  }

  void for_each_waiting(ByteSpan packed, const auto& visit) const {
    for (const ByteSpan piece : waiting_) {
      visit(piece, packed.data());
      packed = packed.subspan(piece.size());
    }
  }

  void flush() {
    if (waiting_.size() == 1) {
      perform_on(waiting_.front());
    } else {
      const ByteSpan packed = room_in(window_, bytes_waiting_);
      const bool is_broadcast = step_.call.kind == CallKind::broadcast;
      if (!is_broadcast || is_root_) {
        for_each_waiting(packed,
                         [](ByteSpan piece, std::byte* place) { copy_bytes(place, piece.data(), piece.size()); });
      }
      perform_on(packed);
      if (!is_broadcast || !is_root_) {
        for_each_waiting(packed,
                         [](ByteSpan piece, std::byte* place) { copy_bytes(piece.data(), place, piece.size()); });
      }
    }
    waiting_.clear();
    bytes_waiting_ = 0;
  }

  Engine& engine_;
  Operation step_;
  bool is_root_;
  Bytes& window_;
  std::size_t limit_;
  std::vector<ByteSpan> waiting_;
  std::size_t bytes_waiting_ = 0;
  bool has_performed_ = false;
};

}  // namespace

void perform_on_list(Engine& engine, const Operation& operation, int rank, Bytes& window) {
  ListPacker packer(engine, operation, rank, window);
  // The root of a broadcast only reads, and its memory may allow no more.
  const bool only_reads = operation.call.kind == CallKind::broadcast && operation.call.root == rank;
  const DisjointList list(only_reads ? std::span<const ByteSpan>{} : operation.list);
  for (const ByteSpan buffer : only_reads ? operation.list : list.buffers()) packer.add(buffer);
  packer.finish();
  list.copy_back();
}

}  // namespace rallypoint::detail
