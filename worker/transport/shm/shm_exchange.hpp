#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "common/base/byte_units.hpp"
#include "worker/transport/waiter.hpp"

namespace rallypoint::detail {

/// The memory that one team shares, as one member sees it. Members go through *rounds* together: each fills its slot,
/// calls `barrier`, and may then read everyone's. Two sets of slots take turns, so a round needs no second barrier:
/// whoever refills a set has since passed a barrier with all the others, who had finished reading it.
class ShmExchange {
 public:
  /// Every member reads from every other, which pays only in small teams.
  static constexpr int most_members = 16;
  /// Up to this size, a slot's first bytes share a cache line with the flag that announces them.
  static constexpr std::size_t inline_bytes = 8 * kibibyte;
  static constexpr std::size_t slot_bytes = 256 * kibibyte;

  struct Slots {
    std::byte* first = nullptr;
    std::ptrdiff_t stride = 0;

    std::byte* operator[](int member) const { return first + member * stride; }
  };

  static std::size_t bytes_for(int members);
  /// `memory` starts on a page, and is zero until the first member uses it.
  ShmExchange(std::byte* memory, int members, int self, CallContext& context);

  /// The slots for the coming round. Those for more than `inline_bytes` lie back to back, and last until the next such.
  Slots next_slots(std::size_t bytes);
  /// Waits for all members, checks that they are in our call, and adopts their claims.
  void barrier();

  /// Ends the others' waits for us.
  void leave(const std::optional<Failure>& cause);
  /// Safe from any thread.
  void wake_all() const;

 private:
  struct InlineSlot;
  struct Header;

  [[nodiscard]] InlineSlot& inline_slot(std::uint32_t round, int member) const;
  [[nodiscard]] bool has_arrived(int member) const;
  /// Whether a member that we wait for needs our CPU, so that spinning would only delay it.
  bool shares_cpu_with_late_member();
  void sleep(Duration limit) const;
  void check_departures() const;

  Header* header_;
  InlineSlot* inline_slots_;
  std::byte* slots_;
  int members_;
  int self_;
  CallContext& context_;
  std::uint32_t round_ = 0;
  bool second_slots_ = false;
};

}  // namespace rallypoint::detail
