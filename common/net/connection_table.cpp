#include "common/net/connection_table.hpp"

#include <utility>
#include <vector>

#include "common/base/limits.hpp"

namespace rallypoint::detail {

ConnectionTable::ConnectionTable(EventLoop& loop, std::span<const Descriptor> listeners, std::size_t most_pending,
                                 Logger log, Handlers handlers)
    : loop_(loop),
      most_pending_(most_pending),
      handlers_(std::move(handlers)),
      acceptor_(loop, listeners, log, {std::bind_front(&ConnectionTable::add, this), [this] { return make_room(); }}),
      timer_(loop) {
  timer_.every(std::chrono::seconds(1), [this] { count_a_second(); });
}

bool ConnectionTable::make_room() {
  // Only one that has had its chance: the newest may be a worker in mid-handshake.
  if (pending_.empty() || (pending_.size() < Acceptor::batch && pending_.begin()->second == 0)) return false;
  drop(pending_.begin()->first, "no descriptor was left");
  return true;
}

bool ConnectionTable::add(Descriptor socket) {
  if (pending_.size() >= most_pending_) drop(pending_.begin()->first, "too many handshakes were pending");
  const ConnectionId id = next_id_++;
  connections_.try_emplace(id, loop_, std::move(socket),
                           Connection::Handlers{[this, id](std::string_view bytes) { handlers_.on_data(id, bytes); },
                                                [this, id](const std::string& reason) { drop(id, reason); }});
  pending_[id] = 0;
  return true;
}

void ConnectionTable::drop(ConnectionId id, const std::string& reason) {
  close(id);
  handlers_.on_close(id, reason);
}

void ConnectionTable::count_a_second() {
  std::vector<ConnectionId> late;
  for (auto& [id, seconds] : pending_) {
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
  pending_.try_emplace(id, 0);
}

void ConnectionTable::close(ConnectionId id) {
  pending_.erase(id);
  connections_.erase(id);
}

Descriptor ConnectionTable::release(ConnectionId id) {
  Connection* connection = find(id);
  Descriptor socket = connection == nullptr ? Descriptor() : connection->release();
  close(id);
  return socket;
}

}  // namespace rallypoint::detail
