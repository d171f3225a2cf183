#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "common/base/byte_units.hpp"
#include "common/protocol/group_identity.hpp"

namespace rallypoint::detail {

/// A message of up to this size is sent without waiting for its receive...
inline constexpr std::size_t most_eager_bytes = 64 * kibibyte;
/// ...while the receiver holds less than this of the sender's, by `charge_for`.
inline constexpr std::size_t unreceived_window_bytes = mebibyte;

/// Even an empty message takes room.
constexpr std::size_t charge_for(std::size_t size) { return size + 64; }

/// Starts every frame on a pipe. The label, the layout, the padding and a body follow it. Little-endian.
struct Envelope {
  enum class Kind : std::uint8_t {
    /// With its body.
    message = 1,
    /// A message without its body.
    offer = 2,
    /// A receive has matched the offer.
    accept = 3,
    /// The next `size` bytes of an offer that was accepted.
    part = 4,
    /// The whole body of a short offer, for which there is now room in the window.
    late_body = 5,
    credit = 6,
    /// The sender is leaving, and will send no more messages, but still has receives open.
    closing = 7,
    closing_seen = 8,
    /// The last frame. It is answered with another.
    goodbye = 9,
    /// From a rank whose receive has stalled. Only one that has left that subgroup answers.
    has_left_group_question = 10,
    has_left_group = 11,
    /// A long receive waits for this group and tag, after `number` messages and offers have come.
    invitation = 12,
    /// An offer that was invited, and so needs no answer: its parts follow.
    invited_offer = 13,
  };

  Kind kind = Kind::message;
  std::uint8_t padding = 0;
  std::uint16_t label_size = 0;
  std::uint16_t layout_size = 0;
  std::uint16_t unused = 0;
  std::int32_t tag = 0;
  /// In a `message` or a `credit`, the room in the window that its sender gives back. Elsewhere, which offer is meant.
  std::uint32_t number = 0;
  GroupId group = whole_group;
  std::uint64_t size = 0;
  /// As in `Claims`.
  std::uint64_t type = 0;
  std::uint64_t shape = 0;
};

// With 8 bytes of body, it fits in the first cache line of a ring's cell.
static_assert(sizeof(Envelope) == 48 && std::endian::native == std::endian::little);

}  // namespace rallypoint::detail
