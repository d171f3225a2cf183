// The parts of a worker's Session, each alone. tests/sim runs them together.
#include <doctest/doctest.h>

#include "worker/core/session.hpp"

namespace rallypoint::detail {
namespace {

using namespace std::chrono_literals;

TEST_CASE("heartbeats are due once in a period, sooner when hurried, and never without a connection") {
  Heartbeats heartbeats;
  heartbeats.hurry(Instant(0s));
  CHECK(heartbeats.next_deadline() == never);
  heartbeats.start(5s, Instant(0s));
  CHECK_FALSE(heartbeats.on_tick(Instant(4s)));
  CHECK(heartbeats.on_tick(Instant(5s)));
  CHECK(heartbeats.next_deadline() == Instant(10s));
  heartbeats.hurry(Instant(6s));
  CHECK(heartbeats.next_deadline() == Instant(7s));
  heartbeats.stop();
  CHECK_FALSE(heartbeats.on_tick(Instant(1h)));
}

TEST_CASE("each tracker's probes are answered once, and the newest one's questions stand") {
  Heartbeats heartbeats;
  CHECK(heartbeats.on_probe({9, {{.group = 7}}}));
  CHECK_FALSE((heartbeats.on_probe({9}) || heartbeats.on_probe({})));
  CHECK(heartbeats.questions().size() == 1);
  CHECK(heartbeats.probe() == 9);
  heartbeats.start(5s, Instant(0s));
  CHECK(heartbeats.questions().empty());
  CHECK(heartbeats.on_probe({1, std::vector<Question>(1000)}));
  CHECK(heartbeats.questions().size() == limits::questions);
}

TEST_CASE("an outage counts from the first loss, until a tracker has taken over") {
  TrackerOutage outage;
  CHECK(outage.monitoring_time(Instant(10s), 30s) == Instant(25s));
  outage.begin(Instant(10s));
  outage.begin(Instant(20s));
  CHECK(outage.monitoring_time(Instant(20s), 30s) == Instant(10200ms));
  outage.note_need(Instant(40s));
  CHECK(outage.deadline(60s) == Instant(100s));
  outage.end();
  CHECK_FALSE(outage.is_on());
}

TEST_CASE("a report waits while the tracker answers, up to a limit, and only briefly without one") {
  const PendingReport symptom{wire::Symptom{}, {}, Instant(10s)};
  TrackerOutage outage;
  CHECK(symptom.deadline(outage, Instant(9s), 5s) == Instant(15s));
  CHECK(symptom.deadline(outage, Instant(12s), 5s) == Instant(17s));
  CHECK(symptom.deadline(outage, Instant(1h), 5s) == Instant(10s) + 3 * limits::answer_time);
  outage.begin(Instant(10s));
  CHECK(symptom.deadline(outage, Instant(10s), 5s) == Instant(11s));
  outage.begin(Instant(1s));
  CHECK(symptom.deadline(outage, Instant(1s), 5s) == Instant(10100ms));
  CHECK(PendingReport{wire::Abort{}, {}, Instant(10s)}.deadline(outage, Instant(1s), 5s) == Instant(10s));
}

TEST_CASE("a departure is relayed once, and waits longer for a tracker that is connected") {
  Departure departure({}, Instant(10s));
  CHECK(departure.relay_time() == Instant(10250ms));
  CHECK(departure.note_relayed());
  CHECK_FALSE(departure.note_relayed());
  CHECK(departure.relay_time() == never);
  CHECK(departure.deadline(true, Instant(9s), 5s) == Instant(15s));
  CHECK(departure.deadline(false, Instant(9s), 5s) == Instant(12s));
}

}  // namespace
}  // namespace rallypoint::detail
