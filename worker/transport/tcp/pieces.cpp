#include "worker/transport/tcp/pieces.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "common/base/byte_units.hpp"
#include "common/base/failure.hpp"

namespace rallypoint::detail {
namespace {

/// Up to this size, joining the pieces here costs less than the kernel takes to read a list of them.
using Joined = std::array<std::byte, 4 * kibibyte>;

msghdr message_of(std::array<iovec, 2>& vectors) {
  msghdr message{};
  message.msg_iov = vectors.data();
  message.msg_iovlen = vectors.size();
  return message;
}

std::array<iovec, 2> vectors_of(const Pieces& pieces) {
  return {{{pieces.head.data(), pieces.head.size()}, {pieces.body.data(), pieces.body.size()}}};
}

}  // namespace

ssize_t send_pieces(int socket, const Pieces& pieces) {
  constexpr int flags = MSG_NOSIGNAL | MSG_DONTWAIT;
  if (pieces.size() > sizeof(Joined)) {
    auto vectors = vectors_of(pieces);
    const msghdr message = message_of(vectors);
    return sendmsg(socket, &message, flags);
  }
  Joined joined;
  std::ranges::copy(pieces.body, std::ranges::copy(pieces.head, joined.begin()).out);
  return send(socket, joined.data(), pieces.size(), flags);
}

ssize_t receive_pieces(int socket, const Pieces& pieces) {
  if (pieces.size() > sizeof(Joined)) {
    auto vectors = vectors_of(pieces);
    msghdr message = message_of(vectors);
    return recvmsg(socket, &message, MSG_DONTWAIT);
  }
  Joined joined;
  const ssize_t result = recv(socket, joined.data(), pieces.size(), MSG_DONTWAIT);
  const ByteSpan arrived = ByteSpan(joined).first(std::max<ssize_t>(result, 0));
  std::ranges::copy(clip(arrived, 0, pieces.head.size()), pieces.head.begin());
  std::ranges::copy(clip(arrived, pieces.head.size(), pieces.body.size()), pieces.body.begin());
  return result;
}

std::string describe_break(int error_number) {
  return error_number == 0 ? "the connection was closed" : system_message(error_number);
}

}  // namespace rallypoint::detail
