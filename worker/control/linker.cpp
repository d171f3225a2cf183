#include "worker/control/linker.hpp"

#include <algorithm>

#include "common/base/limits.hpp"

namespace rallypoint {
namespace {

using namespace std::chrono_literals;

// A flood of strangers can push one of our handshakes out, and a suspension can use up its time.
constexpr int link_attempts = 3;
constexpr std::size_t peer_frame_bytes = 1024;
constexpr std::size_t most_strangers_at_a_worker = 256;

}  // namespace

Linker::Linker(EventLoop& loop, const Descriptor& listener, const std::string& token, const wire::Welcome& terms,
               const wire::Assignment& assignment, Logger log, Handlers handlers)
    : loop_(loop),
      fresh_handshake_(token,
                       {.job = terms.job, .generation = assignment.generation, .from = assignment.placement.rank}),
      attempt_time_(std::clamp<Duration>(terms.heartbeat_timeout / link_attempts, 1s, limits::handshake_time)),
      handlers_(std::move(handlers)),
      missing_(assignment.peers.size()),
      switchboard_(loop, {&listener, 1}, most_strangers_at_a_worker, log,
                   {[this](ConnectionId id, std::string_view bytes) { on_incoming(id, bytes); },
                    [this](ConnectionId id, const std::string& /*reason*/) { incoming_.erase(id); }}),
      patience_(loop) {
  for (const wire::Peer& peer : assignment.peers) {
    const int rank = peer.who.rank.value_or(0);
    sockets_[rank];
    if (rank < assignment.placement.rank) call(outgoing_.emplace_back(loop, rank, peer.address));
  }
  await_callers(2 * link_attempts + 2);
  hand_over_if_complete();
}

// A dialler whose last message was lost believes itself linked, and only we can tell. We wait longer than any dialler
// does, because its complaint says more.
void Linker::await_callers(int rounds_left) {
  if (rounds_left > 0) return patience_.after(attempt_time_, [this, rounds_left] { await_callers(rounds_left - 1); });
  const auto absent = std::ranges::find_if(sockets_, [](const auto& slot) { return !slot.second; });
  if (absent != sockets_.end()) handlers_.on_unreachable(absent->first, "it never completed the handshake");
}

std::optional<int> Linker::Greeting::receive(std::string_view bytes, Connection& connection) {
  while (const std::optional<wire::Message> message = reader.take(bytes, peer_frame_bytes)) {
    if (const std::optional<wire::Message> reply = handshake.receive(*message)) connection.send(wire::encode(*reply));
  }
  return handshake.proven_peer();
}

void Linker::call(Outgoing& link) {
  ++link.attempts;
  try {
    link.dial.emplace(loop_, parse_address(link.address, "its address"), attempt_time_,
                      [this, &link](Descriptor socket, const std::string& problem) {
                        if (!socket) return retry(link, problem);
                        greet(link, std::move(socket));
                      });
  } catch (const Error& error) {
    retry(link, error.what());
  }
}

void Linker::greet(Outgoing& link, Descriptor socket) {
  const auto on_data = [this, &link](std::string_view bytes) {
    try {
      if (!link.greeting->receive(bytes, *link.connection)) return;
    } catch (const Error& error) {
      return retry(link, error.what());
    }
    link.timer.cancel();
    add(link.peer, link.connection->release());
  };
  link.greeting = Greeting{fresh_handshake_};
  link.connection.emplace(loop_, std::move(socket),
                          Connection::Handlers{on_data, [this, &link](const std::string& why) { retry(link, why); }});
  link.connection->send(wire::encode(link.greeting->handshake.dial(link.peer)));
  link.timer.after(attempt_time_, [this, &link] { retry(link, "no answer to the handshake"); });
}

void Linker::retry(Outgoing& link, const std::string& problem) {
  link.connection.reset();
  link.timer.cancel();
  if (link.attempts == link_attempts) return handlers_.on_unreachable(link.peer, problem);
  link.timer.after(10ms * link.attempts, [this, &link] { call(link); });
}

void Linker::on_incoming(ConnectionId id, std::string_view bytes) {
  try {
    Greeting& greeting = incoming_.try_emplace(id, Greeting{fresh_handshake_}).first->second;
    const std::optional<int> peer = greeting.receive(bytes, *switchboard_.find(id));
    if (!peer) return;
    add(*peer, switchboard_.release(id));
  } catch (const Error&) {
    switchboard_.close(id);
  }
  incoming_.erase(id);
}

void Linker::add(int peer, Descriptor socket) {
  const auto slot = sockets_.find(peer);
  if (slot == sockets_.end() || slot->second) return;
  slot->second = std::move(socket);
  --missing_;
  hand_over_if_complete();
}

void Linker::hand_over_if_complete() {
  if (missing_ > 0) return;
  std::vector<PeerSocket> links;
  for (auto& [peer, socket] : std::exchange(sockets_, {})) links.push_back({peer, std::move(socket)});
  handlers_.on_linked(std::move(links));
}

}  // namespace rallypoint
