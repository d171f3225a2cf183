#include "common/net/connection.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "common/base/failure.hpp"
#include "common/base/limits.hpp"

namespace rallypoint::detail {

Connection::Connection(EventLoop& loop, Descriptor socket, Handlers handlers)
    : socket_(std::move(socket)),
      waiter_(std::in_place, loop, socket_.get()),
      receiver_(std::make_shared<Receiver>(Receiver{std::move(handlers)})) {
  await_input();
}

Connection::~Connection() { receiver_->listening = false; }

Descriptor Connection::release() {
  receiver_->listening = false;
  waiter_.reset();
  return std::move(socket_);
}

void Connection::await_input() {
  waiter_->when_readable([this, receiver = receiver_] {
    read_now();
    if (receiver->listening) await_input();
  });
}

bool Connection::read_now() {
  const std::shared_ptr<Receiver> receiver = receiver_;
  if (!receiver->listening) return false;
  std::array<char, 32U << 10U> buffer;  // NOLINT(cppcoreguidelines-pro-type-member-init): recv fills it.
  const ssize_t size = ::recv(socket_.get(), buffer.data(), std::min(buffer.size(), read_limit_), 0);
  if (size > 0) receiver->handlers.on_data({buffer.data(), static_cast<std::size_t>(size)});
  if (size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR))) return size > 0;
  receiver->listening = false;
  receiver->handlers.on_close(size < 0 ? system_message(errno) : std::string(reason_));
  return false;
}

void Connection::send(std::string_view bytes) {
  if (finishing_) return;
  if (unsent_.size() > limits::queued_output_bytes) {
    reason_ = "it did not read what was sent to it";
    finishing_ = true;
    unsent_ = {};
    ::shutdown(socket_.get(), SHUT_RDWR);
    return;
  }
  const bool flush_is_pending = !unsent_.empty();
  unsent_ += bytes;
  if (!flush_is_pending) flush();
}

void Connection::finish_sending() {
  finishing_ = true;
  if (unsent_.empty()) flush();
}

void Connection::flush() {
  while (!unsent_.empty()) {
    const ssize_t size = ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    if (size < 0 && errno == EAGAIN) return waiter_->when_writable([this] { flush(); });
    // A failed write is left for the reading side to report, after what the peer said before it went.
    unsent_.erase(0, size < 0 ? std::string::npos : static_cast<std::size_t>(size));
  }
  unsent_.shrink_to_fit();
  if (finishing_) ::shutdown(socket_.get(), SHUT_WR);
}

}  // namespace rallypoint::detail
