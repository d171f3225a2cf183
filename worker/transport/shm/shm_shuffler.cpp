#include "worker/transport/shm/shm_shuffler.hpp"

#include <algorithm>

#include "worker/transport/shm/copying.hpp"

namespace rallypoint::detail {

void ShmShuffler::shuffle(const Blocks& blocks) {
  const int others = size_ - 1;
  const std::size_t longest_piece = slot_bytes_ / others / 64 * 64;
  std::size_t offset = 0;
  do {
    const std::size_t piece = std::min(longest_piece, blocks.longest - offset);
    const ShmExchange::Slots slots = exchange_.next_slots(piece * others);
    std::size_t sent = 0;
    for (int distance = 1; distance < size_; ++distance) {
      const auto part = clip(blocks.outgoing[(self_ + distance) % size_], offset, piece);
      copy_between_cores(slots[self_] + (distance - 1) * piece, part);
      sent += part.size();
    }
    exchange_.barrier();
    std::size_t received = 0;
    for (int distance = 1; distance < size_; ++distance) {
      const int sender = (self_ + size_ - distance) % size_;
      const ByteSpan part = clip(blocks.incoming[sender], offset, piece);
      copy_between_cores(part.data(), {slots[sender] + (distance - 1) * piece, part.size()});
      received += part.size();
    }
    context_.count(sent, received);
    offset += piece;
  } while (offset < blocks.longest);
}

}  // namespace rallypoint::detail
