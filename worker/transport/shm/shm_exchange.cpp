#include "worker/transport/shm/shm_exchange.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <ctime>
#include <string>

#include "worker/transport/cause_codec.hpp"

namespace rallypoint::detail {
namespace {

/// CPUs fetch cache lines in pairs.
constexpr std::size_t line_pair_bytes = 128;

/// Large buffers begin a few bytes into a page. If the slots began on one, the processor would take the loads of a
/// copy for reads of what it has just stored, and wait.
constexpr std::size_t slot_skew = 2048;

constexpr std::size_t in_whole_pages(std::size_t bytes) { return (bytes + 4095) / 4096 * 4096; }

}  // namespace

/// `armed` is 1 while someone may be asleep on it.
struct alignas(line_pair_bytes) Futex {
  std::atomic<std::uint32_t> armed;

  void wake() {
    // A full fence orders our stores before this load, against a sleeper who arms the futex and then reads them.
    // ThreadSanitizer refuses std::atomic_thread_fence.
    __sync_synchronize();
    if (armed.load(std::memory_order_relaxed) == 0 || armed.exchange(0) == 0) return;
    syscall(SYS_futex, &armed, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  }

  void arm() {
    armed = 1;
    __sync_synchronize();
  }

  void wait(Duration limit) {
    static_assert(wait_slice < std::chrono::seconds(1));
    const timespec timeout{.tv_sec = 0, .tv_nsec = limit.count()};
    syscall(SYS_futex, &armed, FUTEX_WAIT, 1, &timeout, nullptr, 0);
  }
};

struct alignas(line_pair_bytes) ShmExchange::InlineSlot {
  std::atomic<std::uint32_t> round;
  int rank;
  std::uint64_t signature;
  Claims claims;
  std::array<std::byte, inline_bytes> slot;
};

struct ShmExchange::Header {
  /// One for even rounds and one for odd.
  std::array<Futex, 2> futexes;
  /// Where each member last ran.
  std::array<std::atomic<int>, most_members> cpus;
  /// One more than the rank of each member that has left.
  std::array<std::atomic<int>, most_members> departed;
  /// The first member to fail writes its cause, and then the size.
  std::atomic<bool> cause_claimed;
  std::atomic<std::size_t> cause_size;
  int cause_sender;
  std::array<char, most_cause_bytes> cause;
};

std::size_t ShmExchange::bytes_for(int members) {
  return in_whole_pages(sizeof(Header)) + in_whole_pages(2 * sizeof(InlineSlot) * members + slot_skew) +
         2 * slot_bytes * members;
}

ShmExchange::ShmExchange(std::byte* memory, int members, int self, CallContext& context)
    : header_(reinterpret_cast<Header*>(memory)),
      inline_slots_(reinterpret_cast<InlineSlot*>(memory + in_whole_pages(sizeof(Header)))),
      slots_(memory + bytes_for(members) - 2 * slot_bytes * members - slot_skew),
      members_(members),
      self_(self),
      context_(context) {}

// A pair swap inline slots each time, because cache lines are cheapest to write for the one who read them last.
ShmExchange::InlineSlot& ShmExchange::inline_slot(std::uint32_t round, int member) const {
  const bool is_swapped = members_ == 2 && round / 2 % 2 == 1;
  return inline_slots_[round % 2 * members_ + (is_swapped ? 1 - member : member)];
}

bool ShmExchange::has_arrived(int member) const {
  return inline_slot(round_, member).round.load(std::memory_order_acquire) == round_;
}

ShmExchange::Slots ShmExchange::next_slots(std::size_t bytes) {
  if (bytes <= inline_bytes) {
    std::byte* const first = inline_slot(round_ + 1, 0).slot.data();
    return {.first = first, .stride = inline_slot(round_ + 1, 1).slot.data() - first};
  }
  second_slots_ = !second_slots_;
  return {.first = slots_ + (second_slots_ ? slot_bytes * members_ : 0), .stride = slot_bytes};
}

bool ShmExchange::shares_cpu_with_late_member() {
  const int cpu = sched_getcpu();
  std::atomic<int>& published = header_->cpus[self_];
  if (published.load(std::memory_order_relaxed) != cpu) published.store(cpu, std::memory_order_relaxed);
  for (int member = 0; member < members_; ++member) {
    if (member == self_) continue;
    if (header_->cpus[member].load(std::memory_order_relaxed) == cpu && !has_arrived(member)) return true;
  }
  return false;
}

void ShmExchange::barrier() {
  static_assert(offsetof(InlineSlot, slot) + 16 <= line_pair_bytes / 2,
                "a call on two numbers must move one cache line");
  InlineSlot& mine = inline_slot(++round_, self_);
  mine.rank = context_.rank;
  mine.signature = context_.signature;
  mine.claims = context_.claims;
  mine.round.store(round_, std::memory_order_release);

  int present = 0;
  const auto all_have_arrived = [&] {
    for (; present < members_; ++present) {
      if (present == self_) continue;
      if (!has_arrived(present)) return false;
      const InlineSlot& theirs = inline_slot(round_, present);
      if (theirs.signature != context_.signature || !theirs.claims.agrees_with(context_.claims)) {
        throw PeerFault(PeerFault::Kind::disagreed, theirs.rank);
      }
      context_.claims.adopt(theirs.claims);
    }
    return true;
  };
  if (shares_cpu_with_late_member() || !context_.waiter.spin_until(all_have_arrived)) {
    context_.waiter.wait_until(all_have_arrived, [this](Duration limit) { sleep(limit); });
  }
  header_->futexes[round_ % 2].wake();
}

void ShmExchange::sleep(Duration limit) const {
  Futex& futex = header_->futexes[round_ % 2];
  futex.arm();
  int member = 0;
  while (member < members_ && has_arrived(member)) ++member;
  if (member == members_ || context_.waiter.interrupted()) return;
  check_departures();
  futex.wait(limit);
}

void ShmExchange::check_departures() const {
  for (int member = 0; member < members_; ++member) {
    const int rank = header_->departed[member] - 1;
    if (rank < 0 || has_arrived(member)) continue;
    if (const std::size_t size = header_->cause_size; size != 0) {
      if (std::optional<Failure> cause = decode_cause({header_->cause.data(), size})) {
        throw PeerFault(PeerFault::Kind::passed_on, header_->cause_sender, {}, std::move(cause));
      }
    }
    // Otherwise a failed member is still writing its cause, and will wake us.
    if (!header_->cause_claimed) throw PeerFault(PeerFault::Kind::broken, rank, "it left before this call");
  }
}

void ShmExchange::leave(const std::optional<Failure>& cause) {
  if (cause && !header_->cause_claimed.exchange(true)) {
    const std::string encoded = encode_cause(*cause);
    std::ranges::copy(encoded, header_->cause.begin());
    header_->cause_sender = context_.rank;
    header_->cause_size = encoded.size();
  }
  header_->departed[self_] = context_.rank + 1;
  wake_all();
}

void ShmExchange::wake_all() const {
  for (Futex& futex : header_->futexes) futex.wake();
}

}  // namespace rallypoint::detail
