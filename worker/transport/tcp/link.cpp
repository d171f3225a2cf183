#include "worker/transport/tcp/link.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstring>

#include "worker/algorithms/choice.hpp"
#include "worker/algorithms/team.hpp"
#include "worker/transport/cause_codec.hpp"
#include "worker/transport/tcp/pieces.hpp"

namespace rallypoint::detail {
namespace {

constexpr std::size_t header_bytes = sizeof(MessageHeader);
static_assert(header_bytes == 64 && std::endian::native == std::endian::little);

/// What a peer's kernel takes without being read from.
constexpr std::size_t surely_buffered_bytes = 32 * kibibyte;

constexpr const char* left_early = "it left before this call";

Pieces pieces_of(MessageHeader& header, std::size_t header_left, std::span<const std::byte> body) {
  return Pieces::to_send(bytes_of(header).last(header_left), body);
}

}  // namespace

void Link::begin_send(const MessageHeader& header, std::span<const std::byte> body) {
  outgoing_ = header;
  header_unsent_ = header_bytes;
  body_unsent_ = body;
  if (body.size() > surely_buffered_bytes && !resets_on_close_) reset_on_close(true);
}

// If this process dies, the end of its stream would wait behind bytes that the peer has yet to ask for, and the peer
// could not bear witness to the death.
void Link::reset_on_close(bool resets) {
  const linger option{.l_onoff = resets ? 1 : 0, .l_linger = 0};
  setsockopt(socket(), SOL_SOCKET, SO_LINGER, &option, sizeof option);
  resets_on_close_ = resets;
}

int Link::write_some(bool& moved) {
  // A chunk at a time leaves turns for receiving, and lets the peer start on what is still in the cache.
  const Pieces pieces =
      pieces_of(outgoing_, header_unsent_, body_unsent_.first(std::min(body_unsent_.size(), chunk_bytes)));
  const ssize_t result = send_pieces(socket(), pieces);
  moved = result > 0;
  blocked_.store(!moved, std::memory_order_relaxed);
  if (!moved) return would_block(errno) ? 0 : errno;
  const auto written = static_cast<std::size_t>(result);
  const std::size_t of_header = std::min(written, header_unsent_);
  header_unsent_ -= of_header;
  body_unsent_ = body_unsent_.subspan(written - of_header);
  sent_.add(written);
  return 0;
}

bool Link::send_some() {
  bool moved = false;
  if (const int error_number = write_some(moved); error_number != 0) report_broken(error_number);
  return moved;
}

void Link::begin_receive(const MessageHeader& expected) {
  expected_ = expected;
  header_missing_ = header_bytes;
  body_missing_ = expected.length == any_length ? 0 : expected.length;
}

bool Link::receive_some(std::span<std::byte>& room) {
  const ssize_t result = receive_pieces(socket(), pieces_of(incoming_, header_missing_, room));
  if (result < 0 && would_block(errno)) return false;
  if (result <= 0) report_broken(result == 0 ? 0 : errno);
  const auto read = static_cast<std::size_t>(result);
  const std::size_t of_header = std::min(read, header_missing_);
  const std::size_t of_body = read - of_header;
  received_.add(read);
  awaited_.store(false, std::memory_order_relaxed);
  header_missing_ -= of_header;
  if (of_header != 0 && header_missing_ == 0) {
    if (expected_.length == any_length) body_missing_ = expected_.length = incoming_.length;
    if (!incoming_.agrees_with(expected_)) reject_header(room.first(of_body));
  }
  body_missing_ -= of_body;
  room = room.subspan(of_body);
  return true;
}

std::string Link::peek_all() const {
  int available = 0;
  if (ioctl(socket(), FIONREAD, &available) != 0) return {};
  std::string stream(available, '\0');
  stream.resize(std::max<ssize_t>(0, recv(socket(), stream.data(), stream.size(), MSG_PEEK | MSG_DONTWAIT)));
  return stream;
}

bool Link::find_goodbye(std::string_view stream) const {
  while (stream.size() >= header_bytes) {
    MessageHeader header;
    std::memcpy(&header, stream.data(), header_bytes);
    stream.remove_prefix(header_bytes);
    const std::string_view body = stream.substr(0, header.length);
    stream.remove_prefix(body.size());
    if (header.type == MessageHeader::Type::goodbye) return true;
    if (header.type != MessageHeader::Type::cause || body.size() > most_cause_bytes) continue;
    if (std::optional<Failure> cause = decode_cause(body)) {
      throw PeerFault(PeerFault::Kind::passed_on, rank_, {}, std::move(cause));
    }
  }
  return false;
}

bool Link::find_goodbye_ahead() const {
  const std::string ahead = peek_all();
  if (header_missing_ == 0) return find_goodbye(std::string_view(ahead).substr(std::min(ahead.size(), body_missing_)));
  return find_goodbye(std::string(reinterpret_cast<const char*>(&incoming_), header_bytes - header_missing_) + ahead);
}

void Link::reject_header(std::span<const std::byte> body_so_far) const {
  if (incoming_.type == MessageHeader::Type::payload) throw PeerFault(PeerFault::Kind::disagreed, rank_);
  std::string stream(reinterpret_cast<const char*>(&incoming_), header_bytes);
  stream.append(reinterpret_cast<const char*>(body_so_far.data()), body_so_far.size());
  const bool left = find_goodbye(stream + peek_all());
  throw PeerFault(PeerFault::Kind::broken, rank_, left ? left_early : "it sent a message that cannot be read");
}

void Link::report_broken(int error_number) const {
  if (find_goodbye_ahead()) throw PeerFault(PeerFault::Kind::broken, rank_, left_early);
  throw PeerFault(PeerFault::Kind::broken, rank_, describe_break(error_number));
}

void Link::check_departure() {
  has_said_goodbye_ = find_goodbye_ahead();
  if (has_said_goodbye_) return;
  int error_number = 0;
  socklen_t size = sizeof error_number;
  getsockopt(socket(), SOL_SOCKET, SO_ERROR, &error_number, &size);
  report_broken(error_number);
}

// The peer may still be reading our last message, and would take a close without a goodbye for a crash.
void Link::say_goodbye(Instant deadline) {
  if (sending()) return;
  begin_send({.type = MessageHeader::Type::goodbye}, {});
  for (bool moved = false; write_some(moved) == 0 && sending();) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) return;
    pollfd writable{.fd = socket(), .events = POLLOUT, .revents = 0};
    poll(&writable, 1, static_cast<int>(left.count()));
  }
}

void Link::pass_on(std::string_view encoded_cause) {
  // In the middle of a message, it would be taken for payload.
  if (sending() && header_unsent_ != header_bytes) return;
  begin_send({.type = MessageHeader::Type::cause, .length = encoded_cause.size()},
             std::as_bytes(std::span(encoded_cause)));
  bool moved = false;
  write_some(moved);
}

LinkTraffic Link::traffic() const {
  pollfd state{.fd = socket(), .events = POLLIN | POLLOUT | POLLRDHUP, .revents = 0};
  while (poll(&state, 1, 0) < 0 && errno == EINTR) {
  }
  const auto is = [&](int events) { return (state.revents & events) != 0; };
  return {.peer = rank_,
          .sent = sent_.total(),
          .received = received_.total(),
          .awaited = awaited_.load(std::memory_order_relaxed) && !is(POLLIN),
          .blocked = blocked_.load(std::memory_order_relaxed) && !is(POLLOUT),
          .closed = is(POLLRDHUP | POLLHUP | POLLERR)};
}

}  // namespace rallypoint::detail
