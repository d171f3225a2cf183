#include "worker/transport/shm/fd_passing.hpp"

#include <doctest/doctest.h>
#include <sys/eventfd.h>

#include "common/base/failure.hpp"

namespace rallypoint::detail::testing {
namespace {

Descriptor counter_at(unsigned value) {
  return Descriptor::open([&] { return eventfd(value, EFD_CLOEXEC | EFD_NONBLOCK); });
}

eventfd_t count_in(const Descriptor& counter) {
  eventfd_t value = 0;
  eventfd_read(counter.get(), &value);
  return value;
}

TEST_CASE("a descriptor goes only to a caller that knows the secret") {
  const FdSender sender;
  FdTicket guess = sender.ticket();
  SUBCASE("one character is wrong") { guess.secret.back() ^= 1; }
  SUBCASE("it is the socket's name, which anyone can list") { guess.secret = guess.name; }
  SUBCASE("it is another socket's") { guess.secret = FdSender().ticket().secret; }
  const Descriptor stranger = request_fd(guess);
  REQUIRE(stranger);
  request_fd(sender.ticket());  // This one hangs up.
  const Descriptor peer = request_fd(sender.ticket());
  sender.serve(counter_at(7));
  CHECK_THROWS_AS(receive_fd(stranger), Error);
  CHECK(count_in(receive_fd(peer)) == 7);
}

TEST_CASE("a caller that finds the socket's queue full gets its turn in the next round") {
  const FdSender sender;
  const FdTicket guess{.name = sender.ticket().name};
  int strangers = 0;
  while (strangers < 10'000 && request_fd(guess)) ++strangers;
  REQUIRE_FALSE(request_fd(sender.ticket()));
  const Descriptor counter = counter_at(7);
  sender.serve(counter);
  const Descriptor peer = request_fd(sender.ticket());
  sender.serve(counter);
  CHECK(count_in(receive_fd(peer)) == 7);
}

}  // namespace
}  // namespace rallypoint::detail::testing
