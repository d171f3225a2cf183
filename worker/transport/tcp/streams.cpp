#include "worker/transport/tcp/streams.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <utility>

#include "common/base/byte_units.hpp"
#include "common/net/socket.hpp"

namespace rallypoint::detail {
namespace {

/// A new socket's buffers take this much, so one stream's turn does not starve the others.
constexpr std::size_t stripe_bytes = 64 * kibibyte;
/// A slow stream would otherwise save up megabytes, and send them alone while the others idle. Bytes in flight do not
/// count.
constexpr int most_unsent_bytes = 2 * stripe_bytes;

}  // namespace

Streams::Streams(int peer, int count, TakeStreams take)
    : peer_(peer), take_(std::move(take)), sending_{.streams = count > 1 ? count : 0} {}

bool Streams::may_stripe(std::uint64_t body_bytes) { return body_bytes >= 2 * stripe_bytes; }

void Streams::Direction::begin_stripe() { position = (position + stripe_bytes - 1) / stripe_bytes * stripe_bytes; }

int Streams::begin_send(std::size_t body_bytes) {
  sending_.begin_stripe();
  return may_stripe(body_bytes) ? sending_.streams : 0;
}

void Streams::begin_receive(int streams) {
  receiving_.begin_stripe();
  receiving_.streams = streams;
}

Streams::Turn Streams::turn_of(const Direction& direction) {
  if (!has_streams(direction.streams)) return {};
  return {.socket = sockets_[direction.position / stripe_bytes % direction.streams].get(),
          .bytes = stripe_bytes - direction.position % stripe_bytes};
}

bool Streams::has_streams(int count) {
  if (std::ssize(sockets_) >= count) return true;
  // The two directions may want different counts, and what was asked for first is taken first.
  if (asked_ == std::ssize(sockets_)) asked_ = count;
  for (Descriptor& socket : take_(peer_, static_cast<int>(sockets_.size()), asked_)) {
    keep_alive(socket);
    setsockopt(socket.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &most_unsent_bytes, sizeof most_unsent_bytes);
    sockets_.push_back(std::move(socket));
  }
  return std::ssize(sockets_) >= count;
}

}  // namespace rallypoint::detail
