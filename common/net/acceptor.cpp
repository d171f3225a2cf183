#include "common/net/acceptor.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "common/base/failure.hpp"

namespace rallypoint::detail {

Acceptor::Acceptor(EventLoop& loop, std::span<const Descriptor> listeners, Logger log, Handlers handlers)
    : log_(log), handlers_(std::move(handlers)) {
  for (const Descriptor& socket : listeners) await(listeners_.emplace_back(loop, socket));
}

void Acceptor::await(Listener& listener) {
  listener.waiter.when_readable([this, &listener] {
    if (accept_now(listener.socket, batch)) return await(listener);
    listener.pause.after(std::chrono::milliseconds(100), [this, &listener] { await(listener); });
  });
}

bool Acceptor::accept_now(const Descriptor& listener, int most) {
  const auto accept = [&] { return ::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); };
  for (int count = 0; count < most; ++count) {
    if (Descriptor socket = Descriptor::open(accept); socket && handlers_.on_accept(std::move(socket))) continue;
    const int error = errno;
    if (error != EMFILE && error != ENFILE && error != ENOBUFS && error != ENOMEM) break;
    if (!std::exchange(has_warned_, true)) log_.error("cannot accept a connection: " + system_message(error));
    return handlers_.make_room();
  }
  return true;
}

}  // namespace rallypoint::detail
