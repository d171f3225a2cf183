#include "common/net/connection_table.hpp"

#include <cerrno>
#include <utility>
#include <vector>

#include "common/base/failure.hpp"
#include "common/base/limits.hpp"
#include "common/net/socket.hpp"

namespace rallypoint::detail {

using namespace std::chrono_literals;

ConnectionTable::ConnectionTable(EventLoop& loop, std::span<const Descriptor> listeners, std::size_t most_strangers,
                                 Logger log, Handlers handlers)
    : loop_(loop), most_strangers_(most_strangers), log_(log), handlers_(std::move(handlers)), timer_(loop) {
  for (const Descriptor& socket : listeners) {
    Listener& listener = listeners_.emplace_back(loop, socket);
    listener.waiter.when_readable([this, &listener] { accept_some(listener); });
  }
  count_a_second();
}

void ConnectionTable::accept_some(Listener& listener) {
  // A flood of callers must leave turns for those who are already in.
  constexpr int batch = 32;
  for (int accepted = 0; accepted < batch; ++accepted) {
    Descriptor socket = accept_from(listener.socket);
    if (socket) {
      add(std::move(socket));
      continue;
    }
    const int error = errno;
    if (error != EMFILE && error != ENFILE && error != ENOBUFS && error != ENOMEM) break;
    if (!std::exchange(has_warned_, true)) log_.error("cannot accept a connection: " + system_message(error));
    // Only one that has had its chance: the newest may be a worker in mid-handshake.
    if (strangers_.empty() || (strangers_.size() < batch && strangers_.begin()->second == 0)) {
      return listener.pause.after(100ms, [this, &listener] { accept_some(listener); });
    }
    drop(strangers_.begin()->first, "no descriptor was left");
    break;
  }
  listener.waiter.when_readable([this, &listener] { accept_some(listener); });
}

void ConnectionTable::add(Descriptor socket) {
  if (strangers_.size() >= most_strangers_) drop(strangers_.begin()->first, "too many handshakes were pending");
  const ConnectionId id = next_id_++;
  connections_.try_emplace(id, loop_, std::move(socket),
                           Connection::Handlers{[this, id](std::string_view bytes) { handlers_.on_data(id, bytes); },
                                                [this, id](const std::string& reason) { drop(id, reason); }});
  strangers_[id] = 0;
}

void ConnectionTable::drop(ConnectionId id, const std::string& reason) {
  close(id);
  handlers_.on_close(id, reason);
}

void ConnectionTable::count_a_second() {
  timer_.after(1s, [this] { count_a_second(); });
  std::vector<ConnectionId> late;
  for (auto& [id, seconds] : strangers_) {
    if (++seconds > limits::handshake_time.count()) late.push_back(id);
  }
  for (const ConnectionId id : late) drop(id, "its handshake took too long");
}

Connection* ConnectionTable::find(ConnectionId id) {
  const auto found = connections_.find(id);
  return found == connections_.end() ? nullptr : &found->second;
}

void ConnectionTable::send(ConnectionId id, std::string_view bytes) {
  if (Connection* connection = find(id)) connection->send(bytes);
}

void ConnectionTable::dismiss(ConnectionId id) {
  Connection* connection = find(id);
  if (connection == nullptr) return;
  connection->finish_sending();
  strangers_.try_emplace(id, 0);
}

void ConnectionTable::close(ConnectionId id) {
  strangers_.erase(id);
  connections_.erase(id);
}

Descriptor ConnectionTable::release(ConnectionId id) {
  Connection* connection = find(id);
  Descriptor socket = connection == nullptr ? Descriptor() : connection->release();
  close(id);
  return socket;
}

}  // namespace rallypoint::detail
