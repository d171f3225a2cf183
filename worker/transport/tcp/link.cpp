#include "worker/transport/tcp/link.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstring>

#include "common/base/limits.hpp"
#include "common/net/socket.hpp"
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
constexpr const char* unreadable = "it sent a message that cannot be read";

Pieces pieces_of(MessageHeader& header, std::size_t header_left, std::span<const std::byte> body) {
  return Pieces::to_send(bytes_of(header).last(header_left), body);
}

}  // namespace

// A chunk at a time leaves turns for receiving, and lets the peer start on what is still in the cache. A peer that is
// waiting for a CPU cannot start, and then fewer turns count for more.
Link::Link(PeerSocket peer, bool is_crowded)
    : rank_(peer.rank), socket_(std::move(peer.socket)), turn_bytes_(is_crowded ? 4 * chunk_bytes : chunk_bytes) {}

void Link::allow_streams(int count, TakeStreams take) {
  streams_.emplace(rank_, count, std::move(take));
  keep_alive(socket_);
}

void Link::begin_send(const MessageHeader& header, std::span<const std::byte> body) {
  outgoing_ = header;
  header_unsent_ = header_bytes;
  body_unsent_ = body;
  body_held_ = 0;
  if (streams_ && header.type == MessageHeader::Type::payload) outgoing_.streams = streams_->begin_send(body.size());
  if (outgoing_.streams == 0 && body.size() > surely_buffered_bytes && !resets_on_close_) reset_on_close(true);
}

// If this process dies, the end of its stream would wait behind bytes that the peer has yet to ask for, and the peer
// could not bear witness to the death.
void Link::reset_on_close(bool resets) {
  const linger option{.l_onoff = resets ? 1 : 0, .l_linger = 0};
  setsockopt(socket(), SOL_SOCKET, SO_LINGER, &option, sizeof option);
  resets_on_close_ = resets;
}

Streams::Turn Link::turn_to_send() {
  if (outgoing_.streams == 0) return {socket(), turn_bytes_};
  return header_unsent_ != 0 ? Streams::Turn{socket(), 0} : streams_->turn_to_send();
}

int Link::write_some(bool& moved) {
  const Streams::Turn turn = turn_to_send();
  output_.store(turn.socket, std::memory_order_relaxed);
  moved = false;
  if (turn.socket < 0) return 0;
  const ssize_t result = send_pieces(
      turn.socket,
      pieces_of(outgoing_, header_unsent_, body_unsent_.first(std::min(body_unsent_.size() - body_held_, turn.bytes))));
  moved = result > 0;
  blocked_.store(!moved, std::memory_order_relaxed);
  if (!moved) return would_block(errno) ? 0 : errno;
  const auto written = static_cast<std::size_t>(result);
  const std::size_t of_header = std::min(written, header_unsent_);
  header_unsent_ -= of_header;
  body_unsent_ = body_unsent_.subspan(written - of_header);
  if (outgoing_.streams != 0) streams_->note_sent(written - of_header);
  sent_.add(written);
  return 0;
}

bool Link::send_some() {
  bool moved = false;
  if (const int error_number = write_some(moved); error_number != 0) report_broken(error_number, output_);
  return moved;
}

void Link::begin_receive(const MessageHeader& expected) {
  expected_ = expected;
  header_missing_ = header_bytes;
  body_missing_ = expected.length == any_length ? 0 : expected.length;
}

Streams::Turn Link::turn_to_receive() {
  if (header_missing_ == 0)
    return incoming_.streams == 0 ? Streams::Turn{socket(), SIZE_MAX} : streams_->turn_to_receive();
  // What follows the header of a striped message is the next message.
  return {socket(), streams_ && Streams::may_stripe(expected_.length) ? 0 : SIZE_MAX};
}

void Link::accept_header(std::span<const std::byte> body_so_far) {
  if (expected_.length == any_length) body_missing_ = expected_.length = incoming_.length;
  if (!incoming_.agrees_with(expected_)) reject_header(body_so_far);
  if (incoming_.streams == 0) return;
  if (!streams_ || !Streams::may_stripe(incoming_.length) || incoming_.streams > limits::streams) {
    throw PeerFault(PeerFault::Kind::broken, rank_, unreadable);
  }
  streams_->begin_receive(static_cast<int>(incoming_.streams));
}

bool Link::receive_some(std::span<std::byte>& room) {
  const Streams::Turn turn = turn_to_receive();
  input_.store(turn.socket, std::memory_order_relaxed);
  if (turn.socket < 0) return false;
  const ssize_t result = receive_pieces(turn.socket, pieces_of(incoming_, header_missing_, clip(room, 0, turn.bytes)));
  if (result < 0 && would_block(errno)) return false;
  if (result <= 0) report_broken(result == 0 ? 0 : errno, turn.socket);
  const auto read = static_cast<std::size_t>(result);
  const std::size_t of_header = std::min(read, header_missing_);
  const std::size_t of_body = read - of_header;
  received_.add(read);
  awaited_.store(false, std::memory_order_relaxed);
  header_missing_ -= of_header;
  if (of_header != 0 && header_missing_ == 0) accept_header(room.first(of_body));
  if (turn.socket != socket()) streams_->note_received(of_body);
  body_missing_ -= of_body;
  room = room.subspan(of_body);
  return true;
}

void Link::watch(int socket, short events, std::vector<pollfd>& watched, Duration& limit) {
  watched.push_back({socket, events, 0});
  if (socket >= 0) return;
  between_looks_ = std::min<Duration>(between_looks_ + between_looks_ / 8, wait_slice);
  limit = std::min(limit, between_looks_);
}

void Link::watch_output(std::vector<pollfd>& watched, Duration& limit) {
  watch(output_.load(std::memory_order_relaxed), POLLOUT, watched, limit);
}

void Link::watch_input(std::vector<pollfd>& watched, Duration& limit) {
  const int input = input_.load(std::memory_order_relaxed);
  awaited_.store(input >= 0, std::memory_order_relaxed);
  watch(input, POLLIN, watched, limit);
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
    const std::string_view body = stream.substr(0, header.streams == 0 ? header.length : 0);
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
  const std::size_t of_body = incoming_.streams == 0 ? std::min(ahead.size(), body_missing_) : 0;
  if (header_missing_ == 0) return find_goodbye(std::string_view(ahead).substr(of_body));
  return find_goodbye(std::string(reinterpret_cast<const char*>(&incoming_), header_bytes - header_missing_) + ahead);
}

void Link::reject_header(std::span<const std::byte> body_so_far) const {
  if (incoming_.type == MessageHeader::Type::payload) throw PeerFault(PeerFault::Kind::disagreed, rank_);
  std::string stream(reinterpret_cast<const char*>(&incoming_), header_bytes);
  stream.append(reinterpret_cast<const char*>(body_so_far.data()), body_so_far.size());
  const bool left = find_goodbye(stream + peek_all());
  throw PeerFault(PeerFault::Kind::broken, rank_, left ? left_early : unreadable);
}

std::string Link::stream_host(int connection) const {
  return connection < 0 || connection == socket() ? "" : local_address(connection).host;
}

void Link::report_broken(int error_number, int connection) const {
  if (find_goodbye_ahead()) throw PeerFault(PeerFault::Kind::broken, rank_, left_early);
  const std::string host = stream_host(connection);
  throw PeerFault(PeerFault::Kind::broken, rank_,
                  describe_break(error_number) + (host.empty() ? "" : " on a stream of " + host));
}

void Link::check_departure() {
  has_said_goodbye_ = find_goodbye_ahead();
  if (has_said_goodbye_) return;
  int error_number = 0;
  socklen_t size = sizeof error_number;
  getsockopt(socket(), SOL_SOCKET, SO_ERROR, &error_number, &size);
  report_broken(error_number, socket());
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
  const bool has_sent_all_here = header_unsent_ == 0 && (body_unsent_.empty() || outgoing_.streams != 0);
  if (!has_sent_all_here && header_unsent_ != header_bytes) return;
  begin_send({.type = MessageHeader::Type::cause, .length = encoded_cause.size()},
             std::as_bytes(std::span(encoded_cause)));
  bool moved = false;
  write_some(moved);
}

LinkTraffic Link::traffic() const {
  std::array<pollfd, 3> states{{{input_.load(std::memory_order_relaxed), POLLIN, 0},
                                {output_.load(std::memory_order_relaxed), POLLOUT, 0},
                                {socket(), POLLRDHUP, 0}}};
  while (poll(states.data(), states.size(), 0) < 0 && errno == EINTR) {
  }
  const auto& [input, output, first] = states;
  const bool is_awaited = awaited_.load(std::memory_order_relaxed) && (input.revents & POLLIN) == 0;
  return {.peer = rank_,
          .sent = sent_.total(),
          .received = received_.total(),
          .awaited = is_awaited,
          .blocked = blocked_.load(std::memory_order_relaxed) && (output.revents & POLLOUT) == 0,
          .closed = first.revents != 0,
          .stream_host = is_awaited ? stream_host(input.fd) : ""};
}

}  // namespace rallypoint::detail
