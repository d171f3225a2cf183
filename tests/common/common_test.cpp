#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/address.hpp"
#include "common/base/descriptor.hpp"
#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "common/net/interfaces.hpp"
#include "common/protocol/frames.hpp"
#include "common/protocol/handshake.hpp"

namespace rallypoint::detail {
namespace {

using namespace std::chrono_literals;

std::optional<wire::Message> read_frame(const std::string& json) {
  const std::string frame = std::string{0, 0, 0, static_cast<char>(json.size())} + json;
  std::string_view input = frame;
  return wire::FrameReader().take(input, limits::frame_bytes);
}

TEST_CASE("text cannot drive a terminal, and other scripts pass unchanged") {
  CHECK(printable("a\x1b[2J\r\xff\xc2\x9b") == R"(a\x1b[2J\x0d\xff\xc2\x9b)");
  CHECK(printable("größe\t数 🚀") == "größe\t数 🚀");
  CHECK(printable_lines("one\nrallypoint: two\n") == "one\n  rallypoint: two");
  CHECK(shortened("ééééé", 8) == "éé...");
}

TEST_CASE("natural order compares numbers of any length by value, and ties nothing") {
  CHECK(natural_less("2", "10"));
  CHECK(natural_less("n9-2", "n10-1"));
  CHECK(natural_less("99999999999999999999999", "100000000000000000000000"));
  CHECK(natural_less("01", "1") != natural_less("1", "01"));
}

TEST_CASE("addresses") {
  CHECK(parse_address(" [::1]:9000\r\n", "tracker") == Address{"::1", 9000});
  CHECK(parse_advertised("gate:7000-7010", "advertise").ports == PortRange{7000, 7010});
  for (const char* bad : {"host", "host:0", "host:70000", ":1", "::1:9000", "a b:1"}) {
    CHECK_THROWS_AS(parse_address(bad, "tracker"), Error);
  }
  CHECK(choose_address("lo") == "127.0.0.1");
  CHECK(choose_address("127.0.0.0/8") == "127.0.0.1");
  CHECK_THROWS_AS(choose_address("127.0.0.0/99"), Error);
}

TEST_CASE("the clock leaves out a suspension") {
  AwakeClock clock;
  clock.will_look_within(100ms);
  const Instant start = clock.now(Instant(1h));
  CHECK(clock.now(Instant(1h + 100ms)) - start == 100ms);
  CHECK(clock.now(Instant(2h)) - start < 1s);
}

TEST_CASE("a frame survives being cut anywhere") {
  const std::string frame = wire::encode(wire::Print{"héllo"});
  for (std::size_t cut = 0; cut < frame.size(); ++cut) {
    wire::FrameReader reader;
    std::string_view head = std::string_view(frame).substr(0, cut);
    std::string_view tail = std::string_view(frame).substr(cut);
    CHECK_FALSE(reader.take(head, limits::frame_bytes));
    CHECK(std::get<wire::Print>(reader.take(tail, limits::frame_bytes).value()).text == "héllo");
  }
}

TEST_CASE("what a later release adds is ignored, and what is wrong is refused") {
  CHECK(std::get<wire::Start>(read_frame(R"({"type":"start","generation":3,"new":[1]})").value()).generation == 3);
  CHECK(std::holds_alternative<wire::Unknown>(read_frame(R"({"type":"new"})").value()));
  CHECK_THROWS_AS(read_frame(R"({"type":"start","generation":1e99})"), Error);
  CHECK_THROWS_AS(read_frame(R"({"type":"new","deep":)" + std::string(16, '[') + std::string(16, ']') + '}'), Error);
  std::string_view too_long("\x00\x10\x00\x01", 4);
  CHECK_THROWS_AS(wire::FrameReader().take(too_long, limits::frame_bytes), Error);
}

TEST_CASE("peers link only with the same token, job and generation") {
  const auto link = [](const std::string& token, const wire::PeerHello& self) {
    wire::PeerHandshake acceptor("secret", {.job = "job", .generation = 1, .from = 0});
    wire::PeerHandshake dialler(token, self);
    acceptor.receive(dialler.receive(acceptor.receive(dialler.dial(0)).value()).value());
    return acceptor.proven_peer();
  };
  CHECK(link("secret", {.job = "job", .generation = 1, .from = 5}) == 5);
  CHECK_THROWS_AS(link("guess", {.job = "job", .generation = 1, .from = 5}), Error);
  CHECK_THROWS_AS(link("secret", {.job = "other", .generation = 1, .from = 5}), Error);
  CHECK_THROWS_AS(link("secret", {.job = "job", .generation = 0, .from = 5}), Error);
}

TEST_CASE("a forked child does not keep our descriptors") {
  const ForkGuard fork_guard;
  const Descriptor ours = Descriptor::open([] { return open("/dev/null", O_RDONLY); });
  const pid_t child = fork();
  if (child == 0) _exit(fcntl(ours.get(), F_GETFD) == -1 && fork_guard.inherited() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(fcntl(ours.get(), F_GETFD) != -1);
}

}  // namespace
}  // namespace rallypoint::detail
