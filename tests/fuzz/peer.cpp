// The input is what a peer sends before it closes a link: a handshake, as JSON lines, or the messages that follow one.
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "common/protocol/frames.hpp"
#include "common/protocol/handshake.hpp"
#include "framing.hpp"
#include "fuzz.hpp"
#include "worker/transport/tcp/link.hpp"

namespace {

using namespace rallypoint;
using namespace rallypoint::detail;

constexpr MessageHeader expected{.length = 8, .signature = 1, .claims = {.type = 1}};
constexpr std::size_t message_bytes = sizeof expected + expected.length;

class Receiver {
 public:
  Receiver(Descriptor socket, std::string_view stream) : link_({1, std::move(socket)}), unchecked_(stream) {
    link_.begin_receive(expected);
  }

  void drain() {
    while (link_.receive_some(room_)) {
      if (link_.receiving()) continue;
      MessageHeader header;
      std::memcpy(&header, unchecked_.data(), sizeof header);
      fuzz::require(header.type == expected.type && header.length == expected.length &&
                        header.signature == expected.signature && header.claims.type <= expected.claims.type,
                    "only a header of the awaited call passes");
      fuzz::require(link_.claims_received() == header.claims, "the claims are intact");
      fuzz::require(std::memcmp(&unchecked_[sizeof expected], body_.data(), body_.size()) == 0, "the body is intact");
      unchecked_.remove_prefix(message_bytes);
      room_ = body_;
      link_.begin_receive(expected);
    }
  }

  Link& link() { return link_; }

 private:
  Link link_;
  std::string_view unchecked_;
  std::array<std::byte, expected.length> body_{};
  std::span<std::byte> room_{body_};
};

void shake_hands(std::string_view stream, bool dials) {
  wire::PeerHandshake handshake("a token that the fuzzer lacks", {.job = "job", .generation = 1, .from = 1});
  if (dials) handshake.dial(0);
  try {
    for (wire::FrameReader reader; const auto message = reader.take(stream, stream.size());)
      handshake.receive(*message);
  } catch (const Error& error) {
    fuzz::require(error.code() == ErrorCode::refused || error.code() == ErrorCode::invalid_argument, "it is refused");
  }
  fuzz::require(!handshake.proven_peer(), "nobody gets in without the token");
}

/// The stream's length picks how it is cut into pieces, and whether the close is noticed first.
void receive_messages(std::string_view stream) {
  const std::size_t size = stream.size();
  std::array<int, 2> ends{};
  fuzz::require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "there are sockets");
  const Descriptor peer = Descriptor::open([&] { return ends[1]; });
  Receiver receiver(Descriptor::open([&] { return ends[0]; }), stream);
  try {
    const std::size_t piece_bytes = size % 2 == 0 ? size : 1 + size / 8;
    for (std::size_t sent = 0; sent < size; sent += piece_bytes) {
      receiver.drain();
      const std::string_view piece = stream.substr(sent, piece_bytes);
      fuzz::require(write(peer.get(), piece.data(), piece.size()) == std::ssize(piece), "the input fits the socket");
    }
    shutdown(peer.get(), SHUT_WR);
    if (size % 3 == 0) receiver.link().check_departure();
    receiver.drain();
  } catch (const PeerFault& fault) {
    fuzz::require(fault.peer == 1, "the fault names the peer");
    return;
  }
  fuzz::require(false, "a closed link ends in a fault");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view text = fuzz::as_text(data, size);
  if (text.starts_with('{')) {
    for (const bool dials : {false, true}) shake_hands(fuzz::frame_lines(text), dials);
  } else {
    receive_messages(text);
  }
  return 0;
}
