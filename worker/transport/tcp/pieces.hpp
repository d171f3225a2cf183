#pragma once

#include <sys/types.h>

#include <cerrno>
#include <string>

#include "worker/algorithms/team.hpp"

/// Sending and receiving a header and a body in one system call, which never blocks.
namespace rallypoint::detail {

struct Pieces {
  ByteSpan head;
  ByteSpan body;

  static Pieces to_send(std::span<const std::byte> head, std::span<const std::byte> body) {
    return {{const_cast<std::byte*>(head.data()), head.size()}, {const_cast<std::byte*>(body.data()), body.size()}};
  }
  [[nodiscard]] std::size_t size() const { return head.size() + body.size(); }
};

// These return what `send` and `recv` do.
ssize_t send_pieces(int socket, const Pieces& pieces);
ssize_t receive_pieces(int socket, const Pieces& pieces);

inline bool would_block(int error_number) { return error_number == EAGAIN || error_number == EINTR; }
/// Zero stands for the end of the stream.
std::string describe_break(int error_number);

}  // namespace rallypoint::detail
