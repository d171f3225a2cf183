#include "worker/transport/shm/shm_team.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "common/base/byte_units.hpp"
#include "worker/algorithms/schedule.hpp"
#include "worker/transport/shm/copying.hpp"
#include "worker/transport/shm/shm_shuffler.hpp"

namespace rallypoint::detail {
namespace {

static_assert(most_rails == ShmExchange::most_members);

/// So little that it is still in the nearest cache when it is used a second time.
constexpr std::size_t first_level_cache_bytes = 8 * kibibyte;
constexpr std::size_t cache_line_bytes = 64;
constexpr std::size_t two_round_bytes = ShmExchange::slot_bytes / 2;

/// The bytes of a buffer from `begin` to `end`.
struct Extent {
  std::size_t begin = 0;
  std::size_t end = 0;

  [[nodiscard]] std::size_t size() const { return end - begin; }
  [[nodiscard]] Extent within(Extent other) const {
    const std::size_t first = std::clamp(begin, other.begin, other.end);
    return {first, std::clamp(end, first, other.end)};
  }
  /// The same bytes, counted from `origin`, without those before it.
  [[nodiscard]] Extent from(std::size_t origin) const {
    return {std::max(begin, origin) - origin, std::max(end, origin) - origin};
  }
};

void copy_extent(std::byte* to, const std::byte* from, Extent extent) {
  copy_bytes(to + extent.begin, from + extent.begin, extent.size());
}

/// `out` may be the first piece.
void add_pieces(ByteSpan out, std::span<const std::byte* const> pieces, Reduction reduction) {
  if (reduction.whole != nullptr)
    return reduction.whole->add_all(out.data(), pieces, out.size() / reduction.element_size);
  for (std::size_t begin = 0; begin < out.size(); begin += first_level_cache_bytes) {
    const ByteSpan part = clip(out, begin, first_level_cache_bytes);
    for (std::size_t next = 1; next < pieces.size(); ++next) {
      reduction(part.data(), next == 1 ? pieces[0] + begin : part.data(), pieces[next] + begin, part.size());
    }
    reduction.finish(part);
  }
}

class ShmTeam final : public Team {
 public:
  ShmTeam(ShmExchange& exchange, int size, int self, std::size_t slot_bytes, CallContext& context)
      : exchange_(exchange), size_(size), self_(self), slot_bytes_(slot_bytes), context_(context) {}

  [[nodiscard]] int terms_at_once() const override { return size_; }

  void allreduce(ByteSpan data, Reduction reduction) override { reduce_into(data, reduction, {0, data.size()}); }

  void reduce(ByteSpan data, Reduction reduction) override {
    reduce_into(data, reduction, {0, self_ == 0 ? data.size() : 0});
  }

  void reduce_scatter(ByteSpan data, Bounds bounds, Reduction reduction) override {
    reduce_into(data, reduction, {bounds[self_], bounds[self_ + 1]});
  }

  void broadcast(ByteSpan data, int root) override { unchecked_broadcast(data, root); }

  // The root fills one set of slots while the others empty the other.
  void unchecked_broadcast(ByteSpan data, int root) override {
    for_each_block(data, slot_bytes_ * size_, [&](ByteSpan block) {
      std::byte* const shared =
          exchange_.next_slots(block.size())[block.size() <= ShmExchange::inline_bytes ? root : 0];
      if (self_ == root) copy_bytes(shared, block.data(), block.size());
      exchange_.barrier();
      if (self_ != root) copy_bytes(block.data(), shared, block.size());
      context_.count(self_ == root ? block.size() : 0, self_ == root ? 0 : block.size());
    });
  }

  void allgather(ByteSpan data, Bounds bounds) override {
    const auto part = [&](int member) { return between(data, bounds[member], bounds[member + 1]); };
    std::size_t longest = 0;
    for (int member = 0; member < size_; ++member) longest = std::max(longest, part(member).size());
    swap_parts(part(self_), longest, [&](int member) { return member == self_ ? ByteSpan{} : part(member); });
  }

  void allgather_shares(Shares shares) override {
    swap_parts(shares[self_], longest_of(shares),
               [&](int member) { return member == self_ ? ByteSpan{} : shares[member]; });
  }

  // A member's slot holds a piece of its term for each of the others, which add those straight into their results.
  void reduce_terms(Terms terms, ByteSpan result, Reduction reduction) override {
    const std::size_t piece_bytes = slot_bytes_ / (size_ - 1) / cache_line_bytes * cache_line_bytes;
    const std::size_t longest = longest_of(terms);
    std::size_t offset = 0;
    do {
      const ShmExchange::Slots slots = exchange_.next_slots(ShmExchange::slot_bytes);
      for (int distance = 1; distance < size_; ++distance) {
        const auto piece = clip(terms[(self_ + distance) % size_], offset, piece_bytes);
        copy_between_cores(slots[self_] + (distance - 1) * piece_bytes, piece);
        context_.count(piece.size(), 0);
      }
      exchange_.barrier();
      const ByteSpan out = clip(result, offset, piece_bytes);
      std::array<const std::byte*, ShmExchange::most_members> pieces{clip(terms[self_], offset, piece_bytes).data()};
      for (int distance = 1; distance < size_; ++distance) {
        pieces[distance] = slots[(self_ + size_ - distance) % size_] + (distance - 1) * piece_bytes;
      }
      add_pieces(out, std::span(pieces).first(size_), reduction);
      context_.count(0, out.size());
      offset += piece_bytes;
    } while (offset < longest);
  }

  // Up a binomial tree, so that merges run side by side.
  void merge(Bytes& value, const Merge& merge) override {
    Bytes next;
    for (int bit = 1; bit < size_; bit *= 2) {
      const ByteSpan offered = self_ % (2 * bit) == bit ? ByteSpan(value) : ByteSpan{};
      const int source = self_ % (2 * bit) == 0 && self_ + bit < size_ ? self_ + bit : nobody;
      std::array<std::size_t, ShmExchange::most_members> sizes{};
      sizes[self_] = offered.size();
      swap_parts(bytes_of(sizes[self_]), sizeof(std::size_t), [&](int member) { return bytes_of(sizes[member]); });
      if (source != nobody) next.resize(sizes[source]);
      swap_parts(offered, std::ranges::max(sizes),
                 [&](int member) { return member == source ? ByteSpan(next) : ByteSpan{}; });
      if (source != nobody) merge(value, next);
    }
  }

 private:
  /// Offers `mine` to all, and fills `wanted(member)` from that member's offer. No offer is longer than `longest`.
  void swap_parts(ByteSpan mine, std::size_t longest, const auto& wanted) {
    std::size_t offset = 0;
    do {
      const ShmExchange::Slots slots = exchange_.next_slots(longest - offset);
      const ByteSpan offered = clip(mine, offset, slot_bytes_);
      copy_bytes(slots[self_], offered.data(), offered.size());
      exchange_.barrier();
      context_.count(offered.size(), 0);
      for (int member = 0; member < size_; ++member) {
        const ByteSpan target = clip(wanted(member), offset, slot_bytes_);
        copy_bytes(target.data(), slots[member], target.size());
        context_.count(0, target.size());
      }
      offset += slot_bytes_;
    } while (offset < longest);
  }

  /// Reduces everyone's `data`, and leaves the result in the `wanted` bytes of ours.
  void reduce_into(ByteSpan data, Reduction reduction, Extent wanted) {
    const auto wanted_of = [&](ByteSpan block) {
      return wanted.from(block.data() - data.data()).within({0, block.size()});
    };
    if (data.size() <= ShmExchange::inline_bytes) {
      reduce_in_one_round(data, reduction, wanted);
    } else if (size_ > 2 && (data.size() <= two_round_bytes || reduction.whole != nullptr)) {
      for_each_block(data, ShmExchange::slot_bytes,
                     [&](ByteSpan block) { reduce_in_two_rounds(block, reduction, wanted_of(block)); });
    } else {
      for_each_block(data, slot_bytes_ * size_,
                     [&](ByteSpan block) { reduce_in_turns(block, reduction, wanted_of(block)); });
    }
  }

  [[nodiscard]] Extent segment(ByteSpan data, Reduction reduction, int member) const {
    return {reduction.cut(data.size(), member, size_), reduction.cut(data.size(), member + 1, size_)};
  }

  /// Reduces `extent` of all the slots into that of `own`, which ours is a copy of, in the order of the members.
  void reduce_slots(std::byte* own, ShmExchange::Slots slots, Extent extent, Reduction reduction) const {
    // Until `own` is overwritten, reading it saves fetching our slot back from those who have read that.
    const auto operand = [&](int member) {
      return (member == self_ && member < 2 ? own : slots[member]) + extent.begin;
    };
    std::byte* const out = own + extent.begin;
    if (reduction.whole != nullptr) {
      std::array<const std::byte*, ShmExchange::most_members> terms{};
      for (int member = 0; member < size_; ++member) terms[member] = member == self_ ? out : operand(member);
      return reduction.whole->add_all(out, std::span(terms).first(size_), extent.size() / reduction.element_size);
    }
    for (int member = 1; member < size_; ++member) {
      reduction(out, member == 1 ? operand(0) : out, operand(member), extent.size());
    }
    reduction.finish({out, extent.size()});
  }

  // Everyone reduces everything.
  void reduce_in_one_round(ByteSpan data, Reduction reduction, Extent wanted) {
    const ShmExchange::Slots slots = exchange_.next_slots(data.size());
    copy_bytes(slots[self_], data.data(), data.size());
    exchange_.barrier();
    reduce_slots(data.data(), slots, wanted, reduction);
    context_.count(data.size(), wanted.size());
  }

  // Each member reduces one segment, and publishes it in its own slot.
  void reduce_in_two_rounds(ByteSpan data, Reduction reduction, Extent wanted) {
    // An inline slot lasts for one round only, so even a short last block takes the large slots.
    const ShmExchange::Slots slots = exchange_.next_slots(ShmExchange::slot_bytes);
    copy_bytes(slots[self_], data.data(), data.size());
    exchange_.barrier();
    const Extent mine = segment(data, reduction, self_);
    reduce_slots(data.data(), slots, mine, reduction);
    copy_extent(slots[self_], data.data(), mine);
    exchange_.barrier();
    for (int member = 0; member < size_; ++member) {
      if (member != self_) copy_extent(data.data(), slots[member], segment(data, reduction, member).within(wanted));
    }
    context_.count(data.size(), wanted.size());
  }

  // There is one shared accumulator, and in each round every member adds to another segment of it. This takes the most
  // rounds and the least copying.
  void reduce_in_turns(ByteSpan block, Reduction reduction, Extent wanted) {
    std::byte* const total = exchange_.next_slots(ShmExchange::slot_bytes)[0];
    const auto segment_in = [&](int turn) { return segment(block, reduction, (self_ + turn) % size_); };
    const auto add = [&](Extent part) {
      reduction(total + part.begin, total + part.begin, block.data() + part.begin, part.size());
    };
    copy_extent(total, block.data(), segment_in(0));
    exchange_.barrier();
    for (int turn = 1; turn < size_ - 1; ++turn) {
      add(segment_in(turn));
      exchange_.barrier();
    }
    // What we complete we take at once, because after the barrier its readers pull it out of our cache.
    const Extent last = segment_in(size_ - 1);
    for (std::size_t begin = last.begin; begin < last.end; begin += first_level_cache_bytes) {
      const Extent part = last.within({begin, begin + first_level_cache_bytes});
      add(part);
      reduction.finish({total + part.begin, part.size()});
      copy_extent(block.data(), total, part.within(wanted));
    }
    exchange_.barrier();
    for (int turn = 0; turn < size_ - 1; ++turn) copy_extent(block.data(), total, segment_in(turn).within(wanted));
    context_.count(block.size(), wanted.size());
  }

  ShmExchange& exchange_;
  int size_;
  int self_;
  std::size_t slot_bytes_;
  CallContext& context_;
};

/// Calls `visit(offset, starts)` for each exchange of a host, from the lowest upwards, and returns the bytes they take.
/// `starts` numbers the host's ranks as `Level::starts` numbers positions.
std::size_t lay_out_exchanges(int ranks, const auto& visit) {
  std::size_t offset = 0;
  std::vector<int> starts;
  for (int stride = 1; stride < ranks; stride *= ShmExchange::most_members) {
    for (int first = 0; first + stride < ranks; first += stride * ShmExchange::most_members) {
      const int end = std::min(ranks, first + stride * ShmExchange::most_members);
      starts.clear();
      for (int start = first; start < end; start += stride) starts.push_back(start);
      const std::size_t bytes = ShmExchange::bytes_for(static_cast<int>(starts.size()));
      starts.push_back(end);
      visit(offset, starts);
      offset += bytes;
    }
  }
  return offset;
}

}  // namespace

std::size_t ShmTeams::bytes_for(int local_world_size) {
  return lay_out_exchanges(local_world_size, [](std::size_t /*offset*/, const std::vector<int>& /*starts*/) {});
}

ShmTeams::ShmTeams(std::byte* memory, const Placement& placement, CallContext& context) {
  const int local_member = placement.local.member;
  // Small slots stay in the cache. Large ones take fewer rounds, which are dear where each needs a change of process.
  const std::size_t slot_bytes = ShmExchange::slot_bytes / (placement.local.shape.oversubscribed() ? 1 : 4);
  lay_out_exchanges(placement.local_world_size, [&](std::size_t offset, const std::vector<int>& starts) {
    const int size = static_cast<int>(starts.size()) - 1;
    const auto self = static_cast<int>(std::ranges::find(starts, local_member) - starts.begin());
    if (self >= size) return;
    ShmExchange& exchange = exchanges_.emplace_back(memory + offset, size, self, context);
    Level& level =
        levels_.emplace_back(Level{.team = std::make_unique<ShmTeam>(exchange, size, self, slot_bytes, context),
                                   .starts = starts,
                                   .is_top = starts.back() - starts.front() == placement.world_size});
    for (int& start : level.starts) start += placement.position - local_member;
    if (size == placement.world_size)
      shuffler_ = std::make_unique<ShmShuffler>(exchange, size, self, slot_bytes, context);
  });
}

void ShmTeams::leave(const std::optional<Failure>& cause) {
  for (ShmExchange& exchange : exchanges_) exchange.leave(cause);
}

void ShmTeams::wake_all() const {
  for (const ShmExchange& exchange : exchanges_) exchange.wake_all();
}

}  // namespace rallypoint::detail
