// One rank of the benchmarks of Rallypoint's requests and subgroups, which race no other library.

#include <malloc.h>

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <numeric>
#include <rallypoint/worker.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "figures.hpp"

namespace bench {
namespace {

using rallypoint::Communicator;
using rallypoint::Request;

void expect(bool is_right, const std::string& what) {
  if (!is_right) throw std::runtime_error(what + " gave a wrong result");
}

int sum_of_ranks(const Communicator& group) { return group.world_size() * (group.world_size() - 1) / 2; }

/// From a moment that all ranks share.
template <class Work>
double seconds_of(Communicator& world, const Work& work) {
  world.barrier();
  const double start = now();
  work();
  return now() - start;
}

/// A fixed amount of work, unlike a wait for the clock, takes longer when the library's threads use its CPU.
void compute(std::int64_t steps) {
  volatile std::uint64_t kept = 1;
  std::uint64_t state = kept;
  for (std::int64_t i = 0; i < steps * 10'000; ++i) state = (state ^ (state >> 7U)) * 6364136223846793005U;
  kept = state;
}

std::int64_t steps_lasting(Communicator& world, double seconds) {
  std::int64_t steps = 0;
  world.barrier();
  for (const double end = now() + seconds; now() < end; ++steps) compute(1);
  world.allreduce(&steps, 1);
  return steps / world.world_size();
}

void overlap(Communicator& world, std::size_t size) {
  std::vector<float> values(size / sizeof(float));
  const auto count = static_cast<int>(values.size());
  const auto checked_seconds_of = [&](const auto& work) {
    const int rank = world.rank();
    for (int i = 0; i < count; ++i) values[i] = static_cast<float>(i % 1021 + rank);
    const double seconds = seconds_of(world, work);
    // Checking at once would take the CPU from ranks that are still being timed.
    world.barrier();
    const int ranks = world.world_size();
    const int offset = sum_of_ranks(world);
    int wrong = 0;
    for (int i = 0; i < count; ++i) wrong += values[i] != static_cast<float>(i % 1021 * ranks + offset) ? 1 : 0;
    expect(wrong == 0, "allreduce");
    return seconds;
  };
  // A first call would be slow, and make the share that is hidden look larger.
  world.async().allreduce(values.data(), values.size() / 8).wait();

  double alone = checked_seconds_of([&] { world.allreduce(values); });
  world.allreduce(&alone, 1, rallypoint::Op::max);
  const std::int64_t steps = steps_lasting(world, alone);
  const double computing = seconds_of(world, [&] { compute(steps); });
  double waiting = 0;
  const double both = checked_seconds_of([&] {
    const Request request = world.async().allreduce(values);
    compute(steps);
    const double computed = now();
    request.wait();
    waiting = now() - computed;
  });
  report("allreduce", alone);
  report("computing", computing);
  report("both", both);
  report("waiting", waiting);
}

/// The most memory that was seen in use, beyond that at its making.
class MemoryMeter {
 public:
  void sample() {
    most_heap_ = std::max(most_heap_, heap() - heap_before_);
    most_resident_ = std::max(most_resident_, status_bytes("VmRSS") - resident_before_);
  }

  void report_most() const {
    report("heap", most_heap_);
    report("resident", most_resident_);
  }

 private:
  static double heap() {
    const auto use = mallinfo2();
    return static_cast<double>(use.uordblks + use.hblkhd);
  }

  double heap_before_ = heap();
  double resident_before_ = status_bytes("VmRSS");
  double most_heap_ = 0;
  double most_resident_ = 0;
};

void make_subgroups(Communicator& world, int count) {
  std::vector<int> ranks(world.world_size());
  std::iota(ranks.rbegin(), ranks.rend(), 0);
  std::vector<Communicator> groups;
  groups.reserve(count);
  world.barrier();
  MemoryMeter memory;
  // CPU time, since no rank waits here, and the clock would also count the turns of ranks that share a core.
  const std::clock_t start = std::clock();
  for (int i = 0; i < count; ++i) groups.push_back(world.subgroup(ranks));
  report("seconds", static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  memory.sample();
  memory.report_most();
  for (const Communicator& group : groups) expect(group.rank() == ranks[world.rank()], "subgroup");
  int sum = world.rank();
  groups.back().allreduce(&sum, 1);
  expect(sum == sum_of_ranks(world), "a subgroup's allreduce");
}

/// Calls `start(index)` for each index: first on rank `early`, whose requests therefore pile up, and then on the
/// others.
template <class Start>
void time_in_flight(Communicator& world, int count, int early, const Start& start) {
  std::vector<Request> requests;
  requests.reserve(count);
  // The whole group's barrier would queue behind its requests.
  Communicator gate = world.split(0).value();
  gate.barrier();
  MemoryMeter memory;
  // The gate is in each time, so that no work can be put off beyond it.
  const auto timed = [&](const auto& work) {
    const double seconds = seconds_of(gate, [&] {
      work();
      gate.barrier();
    });
    memory.sample();
    return seconds;
  };
  const auto start_all = [&] {
    for (int index = 0; index < count; ++index) requests.push_back(start(index));
  };
  double seconds = timed([&] {
    if (world.rank() == early) start_all();
  });
  seconds += timed([&] {
    if (world.rank() != early) start_all();
    for (const Request& request : requests) request.wait();
  });
  report("seconds", seconds);
  memory.report_most();
}

void pile_up_allreduces(Communicator& world, int count) {
  std::vector<std::int64_t> values(count);
  std::iota(values.begin(), values.end(), world.rank());
  world.async().barrier().wait();
  time_in_flight(world, count, 0, [&](int index) { return world.async().allreduce(&values[index], 1); });
  for (std::int64_t index = 0; index < count; ++index) {
    expect(values[index] == index * world.world_size() + sum_of_ranks(world), "allreduce");
  }
}

/// Rank 0 sends to rank 1, which asks for the last tag first. A search through a list would take quadratic time.
void pile_up_messages(Communicator& world, int count, int early) {
  if (world.world_size() < 2) throw std::invalid_argument("messages need two ranks");
  const int rank = world.rank();
  std::vector<std::int64_t> values(count, -1);
  const auto start = [&](int index) {
    const int tag = rank == 0 ? index : count - 1 - index;
    if (rank == 0) return world.async().send(&values[tag], 1, 1, tag);
    return rank == 1 ? world.async().recv(&values[tag], 1, 0, tag) : Request();
  };
  // The first message makes the link.
  start(rank == 0 ? 0 : count - 1).wait();
  if (rank == 0) std::iota(values.begin(), values.end(), 0);
  time_in_flight(world, count, early, start);
  for (int tag = 0; tag < count && rank == 1; ++tag) expect(values[tag] == tag, "recv");
}

void run(const std::vector<std::string>& arguments) {
  const std::string& task = arguments.at(0);
  Communicator world = Communicator::join();
  if (task == "overlap") {
    overlap(world, std::stoul(arguments.at(1)));
  } else if (task == "subgroups") {
    make_subgroups(world, std::stoi(arguments.at(1)));
  } else if (task == "allreduces") {
    pile_up_allreduces(world, std::stoi(arguments.at(1)));
  } else if (task == "sends_first" || task == "receives_first") {
    pile_up_messages(world, std::stoi(arguments.at(1)), task == "sends_first" ? 0 : 1);
  } else {
    throw std::invalid_argument("unknown task " + task);
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) { return bench::run_task(bench::run, argc, argv); }
