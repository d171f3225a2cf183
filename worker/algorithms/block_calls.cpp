#include "worker/algorithms/block_calls.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "worker/algorithms/allgatherv_sizes.hpp"

namespace rallypoint::detail {
namespace {

bool is_gather(const Call& call) { return call.kind == CallKind::gather || call.kind == CallKind::gatherv; }
bool is_scatter(const Call& call) { return call.kind == CallKind::scatter || call.kind == CallKind::scatterv; }

}  // namespace

BlockCalls::BlockCalls(int rank, int size, std::unique_ptr<Shuffler> shuffler, ReduceWords reduce)
    : rank_(rank), size_(size), shuffler_(std::move(shuffler)), reduce_(std::move(reduce)) {}

bool BlockCalls::has_block(const Call& call, int from, int to) const {
  return is_gather(call) ? to == call.root : !is_scatter(call) || from == call.root;
}

void BlockCalls::move(const Call& call, std::span<const std::byte> input, const auto& size_to, std::byte* output,
                      const auto& size_from) {
  blocks_.outgoing.resize(size_);
  blocks_.incoming.resize(size_);
  for (int other = 0; other < size_; ++other) {
    blocks_.outgoing[other] = input.first(has_block(call, rank_, other) ? size_to(other) : 0);
    input = input.subspan(blocks_.outgoing[other].size());
    blocks_.incoming[other] = {output, has_block(call, other, rank_) ? size_from(other) : 0};
    output += blocks_.incoming[other].size();
  }
  const std::span<const std::byte> own = std::exchange(blocks_.outgoing[rank_], {});
  copy_bytes(std::exchange(blocks_.incoming[rank_], {}).data(), own.data(), own.size());
  blocks_.has_root = is_gather(call) || is_scatter(call);
  blocks_.is_full = blocks_.is_full && !blocks_.has_root;
  shuffler_->shuffle(blocks_);
}

void BlockCalls::perform_even(const Operation& operation) {
  const auto size = [&](int /*rank*/) { return operation.call.count; };
  blocks_.longest = operation.call.count;
  blocks_.is_full = true;
  move(operation.call, operation.input, size, operation.output.data(), size);
}

/// Fills in the operation's sizes and others' layout, and returns the longest block between any two ranks.
std::size_t BlockCalls::exchange_sizes(const Operation& operation) {
  const Call& call = operation.call;
  sizes_sent_.assign(operation.counts.begin(), operation.counts.end());
  if (is_gather(call)) sizes_sent_ = {operation.input.size()};
  sizes_received_.assign(size_, 0);
  const auto one_word = [](int /*rank*/) { return sizeof(std::size_t); };
  blocks_.longest = sizeof(std::size_t);
  blocks_.is_full = true;
  std::size_t& first_received = sizes_received_[is_scatter(call) ? call.root : 0];
  move(call, std::as_bytes(std::span(sizes_sent_)), one_word, bytes_of(first_received).data(), one_word);
  *operation.sizes = sizes_received_;

  std::array<std::uint64_t, 2> most{std::ranges::max(sizes_received_), operation.others_layout != nullptr ? 1U : 0U};
  reduce_(most, Op::max);
  const auto [longest, is_layout_asked_for] = most;
  if (is_layout_asked_for != 0) {
    share_layout(operation, rank_, size_, [this](std::span<std::uint64_t> words) { reduce_(words, Op::sum); });
  }
  return longest;
}

// Since the last step has every rank hear every other, the call succeeds on none if one refuses its sizes.
void BlockCalls::perform_uneven(const Operation& operation) {
  const Call& call = operation.call;
  blocks_.longest = exchange_sizes(operation);
  blocks_.is_full = false;
  const std::size_t total = std::reduce(sizes_received_.begin(), sizes_received_.end());
  const bool receives = !is_gather(call) || call.root == rank_;
  auto* const output = static_cast<std::byte*>(receives ? (*operation.allocate)(total) : nullptr);
  move(
      call, operation.input, [&](int rank) { return sizes_sent_[is_gather(call) ? 0 : rank]; }, output,
      [&](int rank) { return sizes_received_[rank]; });
}

}  // namespace rallypoint::detail
