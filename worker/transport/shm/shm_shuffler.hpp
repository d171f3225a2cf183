#pragma once

#include "worker/algorithms/shuffler.hpp"
#include "worker/transport/shm/shm_exchange.hpp"

namespace rallypoint::detail {

/// For a group that fits in one exchange. In each round, a member's slot holds the next piece of each of its blocks.
class ShmShuffler final : public Shuffler {
 public:
  ShmShuffler(ShmExchange& exchange, int size, int self, std::size_t slot_bytes, CallContext& context)
      : exchange_(exchange), size_(size), self_(self), slot_bytes_(slot_bytes), context_(context) {}

  void shuffle(const Blocks& blocks) override;

 private:
  ShmExchange& exchange_;
  int size_;
  int self_;
  std::size_t slot_bytes_;
  CallContext& context_;
};

}  // namespace rallypoint::detail
