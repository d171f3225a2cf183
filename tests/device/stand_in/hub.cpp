#include "tests/device/stand_in/hub.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <ranges>
#include <set>
#include <thread>
#include <tuple>

#include "tests/device/stand_in/machine.hpp"

namespace stand_in {
namespace {

/// Mostly zeros, like NCCL's, with a check at the far end that a C string would lose.
struct Id {
  std::uint64_t token = 0;
  std::array<sockaddr_in, 3> hubs{};
  std::array<std::uint64_t, 8> zeros{};
  std::uint64_t check = 0;
};

int open_socket() {
  const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return descriptor;
}

template <class Byte, class Transfer>
bool transfer_all(Byte* bytes, std::size_t size, const Transfer& transfer) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t moved = transfer(bytes + done, size - done);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    done += moved;
  }
  return true;
}

void send_message(int socket, const Bytes& message) {
  const auto some = [&](const std::byte* bytes, std::size_t size) { return send(socket, bytes, size, MSG_NOSIGNAL); };
  const std::size_t size = message.size();
  if (transfer_all(to_bytes(size).data(), sizeof size, some)) transfer_all(message.data(), size, some);
}

bool receive_message(int socket, Bytes& message) {
  const auto some = [&](std::byte* bytes, std::size_t size) { return recv(socket, bytes, size, 0); };
  std::size_t size = 0;
  if (!transfer_all(reinterpret_cast<std::byte*>(&size), sizeof size, some)) return false;
  message.resize(size);
  return transfer_all(message.data(), size, some);
}

std::vector<int> admit_ranks(int listener) {
  std::vector<int> sockets;
  std::vector<Hello> hellos;
  while (hellos.empty() || hellos.size() < sockets.size()) {
    const int socket = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    Bytes message;
    if (!receive_message(socket, message)) continue;
    Hello hello;
    std::memcpy(&hello, message.data(), sizeof hello);
    for (const Hello& other : hellos) {
      require(other.world_size == hello.world_size, "world sizes agree");
      require(other.version == hello.version, "versions agree");
      require(other.rank != hello.rank, "ranks are distinct");
      require(other.place != hello.place, "no two ranks share a host and a GPU");
    }
    hellos.push_back(hello);
    sockets.resize(hello.world_size);
    sockets[hello.rank] = socket;
  }
  close(listener);
  return sockets;
}

void serve_hub(int listener) {
  const std::vector<int> sockets = admit_ranks(listener);
  std::vector<Bytes> messages(sockets.size());
  for (bool all_alive = true; all_alive;) {
    // Rank 0 hears last, since its process holds this thread and may exit once it has heard.
    for (const int socket : sockets | std::views::reverse) {
      for (const Bytes& message : messages) send_message(socket, message);
    }
    for (std::size_t rank = 0; rank < sockets.size() && all_alive; ++rank) {
      all_alive = receive_message(sockets[rank], messages[rank]);
    }
  }
  for (const int socket : sockets) {
    for (Bytes ignored; receive_message(socket, ignored);) {
    }
    close(socket);
  }
}

}  // namespace

ncclUniqueId make_id() {
  Id id;
  require(getrandom(&id.token, sizeof id.token, 0) > 0, "there is randomness");
  id.check = ~id.token;
  for (sockaddr_in& hub : id.hubs) {
    hub.sin_family = AF_INET;
    hub.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    auto* address = reinterpret_cast<sockaddr*>(&hub);
    socklen_t size = sizeof hub;
    const int listener = open_socket();
    require(bind(listener, address, size) == 0 && listen(listener, SOMAXCONN) == 0 &&
                getsockname(listener, address, &size) == 0,
            "loopback is up");
    std::thread(serve_hub, listener).detach();
  }
  return std::bit_cast<ncclUniqueId>(id);
}

HubLink::HubLink(const ncclUniqueId& id, const Hello& hello, Route route)
    : socket_(open_socket()), world_size_(hello.world_size) {
  const auto parts = std::bit_cast<Id>(id);
  require(parts.check == ~parts.token && parts.zeros == Id{}.zeros, "an id arrives intact");
  require(hello.rank >= 0 && hello.rank < hello.world_size, "a rank is in range");
  {
    static std::mutex mutex;
    static std::set<std::tuple<std::uint64_t, int, Route>> used;
    const std::lock_guard lock(mutex);
    require(used.emplace(parts.token, hello.rank, route).second, "an id is used once");
  }
  const sockaddr_in& hub = parts.hubs.at(static_cast<std::size_t>(route));
  if (connect(socket_, reinterpret_cast<const sockaddr*>(&hub), sizeof hub) == 0) send(to_bytes(hello));
}

HubLink::~HubLink() { close(socket_); }

void HubLink::send(const Bytes& message) const { send_message(socket_, message); }

bool HubLink::has_answer() const {
  pollfd readable{.fd = socket_, .events = POLLIN, .revents = 0};
  return poll(&readable, 1, 0) > 0;
}

std::optional<std::vector<Bytes>> HubLink::receive() const {
  std::vector<Bytes> messages(world_size_);
  for (Bytes& message : messages) {
    if (!receive_message(socket_, message)) return {};
  }
  return messages;
}

void HubLink::cut() const { shutdown(socket_, SHUT_RDWR); }

}  // namespace stand_in
