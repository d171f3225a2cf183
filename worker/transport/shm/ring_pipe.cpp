#include <sched.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <utility>

#include "common/base/byte_units.hpp"
#include "worker/transport/engine.hpp"
#include "worker/transport/pipe.hpp"
#include "worker/transport/shm/copying.hpp"
#include "worker/transport/shm/host_memory.hpp"
#include "worker/transport/tcp/pieces.hpp"

namespace rallypoint::detail {
namespace {

/// One direction. Each write fills a cell, whose first bytes share a cache line with the number that announces it, and
/// puts what does not fit there in the bulk.
struct Ring {
  static constexpr std::uint32_t cell_count = 256;
  static constexpr std::uint32_t bulk_bytes = 512 * kibibyte;
  /// So that the reader copies one piece while the writer copies the next.
  static constexpr std::size_t piece_bytes = 32 * kibibyte;

  struct alignas(128) Cell {
    /// Counts the writes, from 1.
    std::atomic<std::uint32_t> number;
    std::uint16_t inline_size;
    std::uint16_t bulk_size;
    std::array<std::byte, 120> bytes;
  };
  /// Cells and bytes of the bulk since the start. They wrap.
  struct Position {
    std::uint32_t cells = 0;
    std::uint32_t bulk = 0;
  };
  struct alignas(128) Flag {
    std::atomic<bool> is_set;
  };

  /// What the reader is done with. It tells in steps, since each costs a fence.
  alignas(128) std::atomic<Position> released;
  alignas(128) std::atomic<int> writer_cpu;
  Flag reader_sleeps;
  Flag writer_sleeps;
  std::array<Cell, cell_count> cells;
  std::array<std::byte, bulk_bytes> bulk;

  Cell& cell_at(Position position) { return cells[position.cells % cell_count]; }
  ByteSpan bulk_from(Position position) { return ByteSpan(bulk).subspan(position.bulk % bulk_bytes); }
  static void pass(Position& position, std::size_t bulk_size) {
    ++position.cells;
    position.bulk += (bulk_size + 63) / 64 * 64;
  }
};
static_assert(std::atomic<Ring::Position>::is_always_lock_free && Ring::piece_bytes <= UINT16_MAX);

/// After a message of up to this size, the next is likely to be as long, and there is time to make ready for it.
constexpr std::size_t most_claimed_ahead = 4 * kibibyte;

/// A longer message and its source together would not stay in the cache.
constexpr std::size_t most_cached_bytes = 8 * mebibyte;

class RingPipe final : public Pipe {
 public:
  RingPipe(int rank, int peer, std::shared_ptr<std::byte> memory, Descriptor doorbell)
      : peer_(peer),
        memory_(std::move(memory)),
        doorbell_(std::move(doorbell)),
        out_(reinterpret_cast<Ring*>(memory_.get())[rank > peer ? 1 : 0]),
        in_(reinterpret_cast<Ring*>(memory_.get())[peer > rank ? 1 : 0]) {}

  std::size_t write(std::span<const std::byte> head, std::span<const std::byte> body) override {
    if (!has_room()) return 0;
    Ring::Cell& cell = out_.cell_at(written_);
    // A head that is too long for the cell goes the way of a body, and the body waits for the next write.
    if (head.size() > cell.bytes.size()) body = std::exchange(head, {});
    const bool fits = head.size() + body.size() <= cell.bytes.size();
    const ByteSpan place = fits ? ByteSpan(cell.bytes).subspan(head.size()) : out_.bulk_from(written_);
    body = clip(body, 0, std::min(place.size(), Ring::piece_bytes));
    copy_between_cores(place.data(), body);
    copy_between_cores(cell.bytes.data(), head);
    const std::size_t bulk_size = fits ? 0 : body.size();
    cell.inline_size = static_cast<std::uint16_t>(head.size() + body.size() - bulk_size);
    cell.bulk_size = static_cast<std::uint16_t>(bulk_size);
    Ring::pass(written_, bulk_size);
    cell.number.store(written_.cells, std::memory_order_release);
    if (const int cpu = sched_getcpu(); cpu != out_.writer_cpu.load(std::memory_order_relaxed)) out_.writer_cpu = cpu;
    wake(out_.reader_sleeps);
    if (bulk_size <= most_claimed_ahead) claim_for_writing(clip(out_.bulk_from(written_), 0, bulk_size));
    return head.size() + body.size();
  }

  std::size_t read(ByteSpan room, std::size_t whole_size) override {
    if (!has_input_at_hand() && !open_cell()) {
      if (has_hung_up_) throw PeerFault(PeerFault::Kind::broken, peer_, describe_break(0));
      return 0;
    }
    ByteSpan& source = inline_left_.empty() ? bulk_left_ : inline_left_;
    const ByteSpan taken = clip(source, 0, room.size());
    (whole_size > most_cached_bytes ? copy_past_the_cache : copy_between_cores)(room.data(), taken);
    source = source.subspan(taken.size());
    if (!has_input_at_hand()) release_some();
    return taken.size();
  }

  Written peek() override {
    if (!has_input_at_hand()) open_cell();
    return {inline_left_, bulk_left_};
  }

  void skip() override {
    inline_left_ = bulk_left_ = {};
    release_some();
  }

  [[nodiscard]] bool has_input_at_hand() const override { return !inline_left_.empty() || !bulk_left_.empty(); }
  [[nodiscard]] bool is_in_memory() const override { return true; }
  [[nodiscard]] bool is_worth_spinning() const override {
    return in_.writer_cpu.load(std::memory_order_relaxed) != sched_getcpu();
  }
  [[nodiscard]] int socket() const override { return doorbell_.get(); }

  bool prepare_for_sleep(bool wants_room) override {
    in_.reader_sleeps.is_set = true;
    if (wants_room) out_.writer_sleeps.is_set = true;
    __sync_synchronize();
    return !has_input_at_hand() && !has_new_cell() && !(wants_room && has_room());
  }

  void on_woken() override {
    std::array<char, 64> rings;  // NOLINT(cppcoreguidelines-pro-type-member-init): recv fills it.
    const ssize_t result = recv(socket(), rings.data(), rings.size(), MSG_DONTWAIT);
    has_hung_up_ = result == 0 || (result < 0 && !would_block(errno));
  }

 private:
  bool has_room() {
    const auto is_enough = [this] {
      return written_.cells - known_released_.cells < Ring::cell_count &&
             written_.bulk - known_released_.bulk <= Ring::bulk_bytes - Ring::piece_bytes;
    };
    if (is_enough()) return true;
    known_released_ = out_.released.load(std::memory_order_acquire);
    return is_enough();
  }

  bool has_new_cell() { return in_.cell_at(opened_).number.load(std::memory_order_acquire) == opened_.cells + 1; }

  bool open_cell() {
    if (!has_new_cell()) return false;
    Ring::Cell& cell = in_.cell_at(opened_);
    inline_left_ = clip(ByteSpan(cell.bytes), 0, cell.inline_size);
    bulk_left_ = clip(in_.bulk_from(opened_), 0, cell.bulk_size);
    Ring::pass(opened_, cell.bulk_size);
    return true;
  }

  // A writer waits only on a full ring, so the reader will come to such a step.
  void release_some() {
    if (opened_.cells - released_.cells < Ring::cell_count / 4 &&
        opened_.bulk - released_.bulk < Ring::bulk_bytes / 8) {
      return;
    }
    released_ = opened_;
    in_.released.store(released_, std::memory_order_release);
    wake(in_.writer_sleeps);
  }

  void wake(Ring::Flag& sleeps) {
    // A full fence orders our stores before this load, against a sleeper who sets the flag and then reads them.
    __sync_synchronize();
    if (!sleeps.is_set.load(std::memory_order_relaxed) || !sleeps.is_set.exchange(false) || !doorbell_) return;
    // If this fails, the peer has unread rings, or has gone, which reading will show.
    send(socket(), "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
  }

  int peer_;
  std::shared_ptr<std::byte> memory_;
  Descriptor doorbell_;
  bool has_hung_up_ = false;

  Ring& out_;
  Ring::Position written_;
  Ring::Position known_released_;

  Ring& in_;
  Ring::Position opened_;
  Ring::Position released_;
  ByteSpan inline_left_;
  ByteSpan bulk_left_;
};

}  // namespace

std::size_t ring_pipe_bytes() { return 2 * sizeof(Ring); }

std::unique_ptr<Pipe> make_ring_pipe(int rank, int peer, std::shared_ptr<std::byte> memory, Descriptor doorbell) {
  return std::make_unique<RingPipe>(rank, peer, std::move(memory), std::move(doorbell));
}

std::unique_ptr<Pipe> make_loopback_pipe(int rank) {
  return make_ring_pipe(rank, rank, map_private_memory(sizeof(Ring)), {});
}

}  // namespace rallypoint::detail
