#include "worker/control/ring_pairing.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <utility>

#include "common/base/failure.hpp"
#include "worker/transport/tcp/pieces.hpp"

namespace rallypoint::detail {

RingPairing::RingPairing(EventLoop& loop, int rank, int peer, Descriptor socket, Logger log, Done done)
    : rank_(rank),
      peer_(peer),
      socket_(std::move(socket)),
      waiter_(std::in_place, loop, socket_.get()),
      log_(log),
      done_(std::move(done)) {
  if (rank < peer) {
    waiter_->when_writable([this] { offer(); });
  } else {
    await(bytes_of(ticket_), &RingPairing::ask);
  }
}

void RingPairing::offer() {
  const bool has_worked = attempt([this] {
    file_ = create_shared_memory(ring_pipe_bytes());
    memory_ = map_shared_memory(file_, ring_pipe_bytes());
    ticket_ = sender_.emplace().ticket();
  });
  send_pieces(socket_.get(), {bytes_of(ticket_), {}});
  if (!has_worked) return give_up();
  await(bytes_of(answer_), &RingPairing::serve);
}

void RingPairing::ask() {
  if (tell(attempt([this] { file_ = request_fd(ticket_); }) && file_)) await(bytes_of(answer_), &RingPairing::map);
}

void RingPairing::serve() {
  if (tell(attempt([this] { sender_->serve(file_); }))) await(bytes_of(answer_), &RingPairing::finish);
}

void RingPairing::map() {
  if (tell(attempt([this] { memory_ = map_shared_memory(receive_fd(file_), ring_pipe_bytes()); }))) finish();
}

void RingPairing::finish() {
  waiter_.reset();
  std::exchange(done_, {})(make_ring_pipe(rank_, peer_, std::move(memory_), std::move(socket_)));
}

// If the link has broken, the first use of the pipe will show it.
void RingPairing::give_up() {
  waiter_.reset();
  std::exchange(done_, {})(make_tcp_pipe(peer_, std::move(socket_)));
}

void RingPairing::await(ByteSpan room, Step next) {
  waiter_->when_readable([this, room, next] {
    const ssize_t size = recv(socket_.get(), room.data(), room.size(), MSG_DONTWAIT);
    if (size == 0 || (size < 0 && !would_block(errno))) return give_up();
    if (size < std::ssize(room)) return await(room.subspan(std::max<ssize_t>(size, 0)), next);
    const bool has_worked = next == &RingPairing::ask ? ticket_.name != FdTicket{}.name : answer_ != std::byte{};
    has_worked ? (this->*next)() : give_up();
  });
}

bool RingPairing::attempt(const std::function<void()>& step) try {
  step();
  return true;
} catch (const Error& error) {
  log_.warning(fmt::format("no shared memory: {}; messages to rank {} use TCP, which is slower", error.what(), peer_));
  return false;
}

bool RingPairing::tell(bool has_worked) {
  send_pieces(socket_.get(), {bytes_of(has_worked), {}});
  if (!has_worked) give_up();
  return has_worked;
}

}  // namespace rallypoint::detail
