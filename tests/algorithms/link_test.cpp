#include "worker/transport/tcp/link.hpp"

#include <doctest/doctest.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <vector>

namespace rallypoint::detail::testing {
namespace {

/// A link whose owner is held up, and the other end of its TCP connection.
struct IdleLink {
  Descriptor far_end;
  Link link{{.rank = 1, .socket = connect_to_far_end()}};

  Descriptor connect_to_far_end() {
    const auto open_socket = [] { return Descriptor::open([] { return socket(AF_INET, SOCK_STREAM, 0); }); };
    const Descriptor listener = open_socket();
    Descriptor near_end = open_socket();
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    auto* const name = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    REQUIRE(bind(listener.get(), name, size) == 0);
    REQUIRE(listen(listener.get(), 1) == 0);
    REQUIRE(getsockname(listener.get(), name, &size) == 0);
    REQUIRE(connect(near_end.get(), name, size) == 0);
    far_end = Descriptor::open([&] { return accept(listener.get(), nullptr, nullptr); });
    return near_end;
  }

  [[nodiscard]] bool shows(short events) const {
    pollfd state{.fd = link.socket(), .events = events, .revents = 0};
    return poll(&state, 1, 20'000) == 1;
  }
};

}  // namespace

TEST_CASE_FIXTURE(IdleLink, "a link is not awaited while bytes lie unread in its socket") {
  link.begin_receive({});
  std::span<std::byte> room;
  REQUIRE_FALSE(link.receive_some(room));
  std::vector<pollfd> watched;
  Duration limit = forever;
  link.watch_input(watched, limit);
  CHECK(link.traffic().awaited);
  REQUIRE(send(far_end.get(), "x", 1, 0) == 1);
  REQUIRE(shows(POLLIN));
  CHECK_FALSE(link.traffic().awaited);
  CHECK_FALSE(link.traffic().closed);
}

TEST_CASE_FIXTURE(IdleLink, "a link is not blocked once its socket has room again") {
  std::vector<std::byte> body(1U << 20U);
  // The kernel may still be moving bytes to the far end, which makes room.
  for (int tries = 0; !link.traffic().blocked; ++tries) {
    REQUIRE(tries < 10'000);
    if (!link.sending()) link.begin_send({.length = body.size()}, body);
    link.send_some();
  }
  for (std::uint64_t unread = link.traffic().sent; unread != 0;) {
    const ssize_t got = recv(far_end.get(), body.data(), body.size(), 0);
    REQUIRE(got > 0);
    unread -= got;
  }
  REQUIRE(shows(POLLOUT));
  CHECK_FALSE(link.traffic().blocked);
}

TEST_CASE_FIXTURE(IdleLink, "a link shows that the other end has gone, also behind unread bytes") {
  REQUIRE(send(far_end.get(), "x", 1, 0) == 1);
  SUBCASE("by closing it") {}
  SUBCASE("by resetting it") {
    const linger at_once{.l_onoff = 1, .l_linger = 0};
    REQUIRE(setsockopt(far_end.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once) == 0);
  }
  CHECK_FALSE(link.traffic().closed);
  far_end = {};
  REQUIRE(shows(POLLRDHUP));
  CHECK(link.traffic().closed);
}

}  // namespace rallypoint::detail::testing
