#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/base/field_list.hpp"
#include "common/base/time.hpp"
#include "common/device/device_progress.hpp"
#include "common/protocol/call.hpp"

namespace rallypoint::detail {

/// One TCP link's counters in this generation, headers included, as one end sees them.
struct LinkTraffic {
  int peer = 0;
  /// Handed to the kernel.
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  /// This end is waiting for more on this link, and none lies unread in its socket.
  bool awaited = false;
  /// The rank has more to send, and the socket takes no more.
  bool blocked = false;
  /// The other end has closed or reset it.
  bool closed = false;

  RP_FIELDS(peer, sent, received, awaited, blocked, closed)

  /// Whether this end owes more to the other, which has `arrived` bytes. Where only the acknowledgements are lost, all
  /// that was sent has arrived, and yet the sender can send no more.
  [[nodiscard]] bool has_more_than(std::uint64_t arrived) const {
    return sent > arrived || (blocked && sent == arrived);
  }
};

/// What a worker is doing, as it tells the tracker.
struct Activity {
  /// The last few calls entered in this generation, oldest first.
  std::vector<Call> recent{};
  /// Whether the last of them has yet to return.
  bool in_call = false;
  std::vector<LinkTraffic> links{};
  DeviceProgress device{};
  // These are totals since `join`.
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  Duration time_waiting{};
  std::uint64_t device_calls_enqueued = 0;
  std::uint64_t device_calls_completed = 0;

  RP_FIELDS(recent, in_call, links, device, bytes_sent, bytes_received, time_waiting, device_calls_enqueued,
            device_calls_completed)

  [[nodiscard]] std::uint64_t calls_entered() const { return recent.empty() ? 0 : recent.back().number; }
  /// Null if there is none.
  [[nodiscard]] const LinkTraffic* link_to(int peer) const {
    const auto link = std::ranges::find(links, peer, &LinkTraffic::peer);
    return link == links.end() ? nullptr : &*link;
  }
  [[nodiscard]] const Call* current_call() const { return in_call && !recent.empty() ? &recent.back() : nullptr; }
};

}  // namespace rallypoint::detail
