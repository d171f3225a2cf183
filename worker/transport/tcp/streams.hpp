#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "worker/transport/engine.hpp"

namespace rallypoint::detail {

/// The further connections of a link between hosts, which carry the bodies of long messages. They are made for the
/// first.
///
/// Bodies are cut into stripes, which go to one stream after another. Both ends keep to that order, while the kernels'
/// buffers keep all streams busy. So the link is still one sequence of bytes, and its two counters show a silent stream
/// just as they show a silent link.
class Streams {
 public:
  /// How many bytes may go through which connection now. The socket is -1 while the streams are being made.
  struct Turn {
    int socket = -1;
    std::size_t bytes = 0;
  };

  /// This end sends on `count` streams, unless that is 1.
  Streams(int peer, int count, TakeStreams take);

  static bool may_stripe(std::uint64_t body_bytes);

  /// Returns how many streams the body takes, which may be none.
  int begin_send(std::size_t body_bytes);
  Turn turn_to_send() { return turn_of(sending_); }
  void note_sent(std::size_t bytes) { sending_.position += bytes; }

  void begin_receive(int streams);
  Turn turn_to_receive() { return turn_of(receiving_); }
  void note_received(std::size_t bytes) { receiving_.position += bytes; }

 private:
  struct Direction {
    int streams = 0;
    /// It runs on from one message to the next, so that short ones take the streams in turn.
    std::uint64_t position = 0;

    void begin_stripe();
  };

  Turn turn_of(const Direction& direction);
  bool has_streams(int count);

  int peer_;
  TakeStreams take_;
  std::vector<Descriptor> sockets_;
  int asked_ = 0;
  Direction sending_;
  Direction receiving_;
};

}  // namespace rallypoint::detail
