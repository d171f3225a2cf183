#pragma once

#include <deque>
#include <optional>
#include <random>

#include "common/base/connection_id.hpp"
#include "common/protocol/messages.hpp"

namespace rallypoint::detail::sim {

using namespace std::chrono_literals;

inline constexpr Duration step_time = 20ms;

/// The same numbers from a seed under every standard library, which the distributions do not promise.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}
  int below(int bound) { return static_cast<int>(engine_() % static_cast<std::uint64_t>(bound)); }
  bool one_in(int chances) { return below(chances) == 0; }
  Duration up_to(Duration longest) { return longest * below(1001) / 1000; }

 private:
  std::mt19937_64 engine_;
};

/// One direction of a connection: in order, but each message with a delay of its own.
class Pipe {
 public:
  struct Packet {
    Instant due;
    /// Nothing marks the end of the stream.
    std::optional<wire::Message> message;
  };

  void push(Instant due, std::optional<wire::Message> message) {
    if (has_ended_) return;
    has_ended_ = !message;
    packets_.push_back({due, std::move(message)});
  }

  std::optional<Packet> pop(Instant now) {
    if (packets_.empty() || packets_.front().due > now) return {};
    Packet packet = std::move(packets_.front());
    packets_.pop_front();
    return packet;
  }

 private:
  std::deque<Packet> packets_;
  bool has_ended_ = false;
};

/// A part of the network. Nothing passes between two of them, and what was sent arrives once they are one again.
using Zone = int;

/// A connection to the tracker.
struct Cable {
  ConnectionId id = 0;
  /// Of its other end.
  const Zone* zone = nullptr;
  Pipe to_tracker{};
  Pipe to_worker{};
  bool is_dismissed = false;
};

}  // namespace rallypoint::detail::sim
