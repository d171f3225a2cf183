#include "worker/transport/shm/fd_passing.hpp"

#include <doctest/doctest.h>
#include <sys/eventfd.h>

#include "common/base/failure.hpp"

namespace rallypoint::testing {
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
  const Handover handover;
  Ticket guess = handover.ticket();
  SUBCASE("one character is wrong") { guess.secret.back() ^= 1; }
  SUBCASE("it is the socket's name, which anyone can list") { guess.secret = guess.name; }
  SUBCASE("it is another socket's") { guess.secret = Handover().ticket().secret; }
  const Descriptor stranger = request_handover(guess);
  REQUIRE(stranger);
  request_handover(handover.ticket());  // This one hangs up.
  const Descriptor peer = request_handover(handover.ticket());
  handover.serve(counter_at(7));
  CHECK_THROWS_AS(collect_handover(stranger), Error);
  CHECK(count_in(collect_handover(peer)) == 7);
}

TEST_CASE("a caller that finds the socket's queue full gets its turn in the next round") {
  const Handover handover;
  const Ticket guess{.name = handover.ticket().name};
  int strangers = 0;
  while (strangers < 10'000 && request_handover(guess)) ++strangers;
  REQUIRE_FALSE(request_handover(handover.ticket()));
  const Descriptor counter = counter_at(7);
  handover.serve(counter);
  const Descriptor peer = request_handover(handover.ticket());
  handover.serve(counter);
  CHECK(count_in(collect_handover(peer)) == 7);
}

}  // namespace
}  // namespace rallypoint::testing
