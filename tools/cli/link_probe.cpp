#include "link_probe.hpp"

#include <algorithm>
#include <limits>

#include "link_verdict.hpp"
#include "posix.hpp"

namespace rallypoint::cli {
namespace {

constexpr CallOptions probing{.label = "bench --links"};

constexpr int fewest_pings = 5;
constexpr int most_pings = 200;

constexpr std::size_t first_transfer = 4 << 10;
constexpr std::size_t longest_call = 64 << 20;
constexpr std::size_t timed_transfers = 3;
/// Anything shorter would measure the scheduler, or the link's delay.
constexpr double shortest_transfer = 0.01;
constexpr double round_trips_in_a_transfer = 8;

double seconds_since(Clock::time_point start) { return Seconds(Clock::now() - start).count(); }

}  // namespace

LinkFigures LinkProbe::measure(Communicator& pair) {
  buffer_.resize(longest_call);  // Here, so that ranks that never measure do without.
  LinkFigures figures{.round_trip = round_trip(pair)};
  for (const int sender : {0, 1}) {
    figures.bandwidth[sender] = bandwidth(pair, sender, Way::collective, figures.round_trip);
    figures.one_flow[sender] = bandwidth(pair, sender, Way::one_flow, figures.round_trip);
  }
  return figures;
}

/// The shortest, since the others also hold the time that either process waited for a CPU.
double LinkProbe::round_trip(Communicator& pair) const {
  double shortest = std::numeric_limits<double>::infinity();
  const auto first = Clock::now();
  bool goes_on = true;
  for (int ping = 1; goes_on; ++ping) {
    if (pair.rank() == 0) {
      goes_on = ping < fewest_pings || (ping < most_pings && seconds_since(first) < budget_.count());
      const auto start = Clock::now();
      pair.send(&goes_on, 1, 1, 0, probing);
      pair.recv(&goes_on, 1, 1, 0, probing);
      shortest = std::min(shortest, seconds_since(start));
    } else {
      pair.recv(&goes_on, 1, 0, 0, probing);
      pair.send(&goes_on, 1, 0, 0, probing);
    }
  }
  pair.broadcast(&shortest, 1, 0, probing);
  return shortest;
}

/// Doubles the size until several transfers in a row are long enough. That also gets TCP past its slow start, and a
/// single transfer that was held up does not end the search.
double LinkProbe::bandwidth(Communicator& pair, int sender, Way way, double round_trip) {
  // The search, and what the last doubling overshoots, take about as long as the timed transfers.
  double long_enough =
      std::max({budget_.count() / (2 * timed_transfers), shortest_transfer, round_trips_in_a_transfer * round_trip});
  pair.broadcast(&long_enough, 1, sender, probing);  // Both must stop together, even if their flags differ.
  std::size_t bytes = first_transfer;
  std::vector<double> times;
  while (times.size() < timed_transfers) {
    times.push_back(time_transfer(pair, sender, way, bytes));
    if (times.back() >= long_enough) continue;
    times.clear();
    bytes *= 2;
  }
  return static_cast<double>(bytes) / (median_of(times) - round_trip);
}

/// By the sender's clock, until it hears that all has arrived: its own calls end when the kernel has the bytes.
double LinkProbe::time_transfer(Communicator& pair, int sender, Way way, std::size_t bytes) {
  const auto start = Clock::now();
  for (std::size_t done = 0; done < bytes; done += longest_call) {
    const std::size_t size = std::min(bytes - done, longest_call);
    if (way == Way::collective) {
      pair.broadcast(buffer_.data(), size, sender, probing);
    } else if (pair.rank() == sender) {
      pair.send(buffer_.data(), size, 1 - sender, 0, probing);
    } else {
      pair.recv(buffer_.data(), size, sender, 0, probing);
    }
  }
  pair.barrier(probing);
  double seconds = seconds_since(start);
  pair.broadcast(&seconds, 1, sender, probing);
  return seconds;
}

}  // namespace rallypoint::cli
