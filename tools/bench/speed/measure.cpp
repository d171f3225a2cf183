// One rank of the speed benchmark. It times every library, through `Library`.

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "cell.hpp"
#include "figures.hpp"
#include "library.hpp"
#include "tracepoint.hpp"

namespace bench {
namespace {

using Arguments = std::span<const std::string>;

/// Also serves as a barrier.
float mean_over_ranks(Library& library, double value) {
  auto total = static_cast<float>(value);
  library.sum({&total, 1});
  return total / static_cast<float>(library.size());
}

/// Seconds per call, in the first batch of calls that lasts `least_seconds`.
double time_batch(Library& library, Cell& cell, double least_seconds) {
  for (long batch = cell.least_batch();;) {
    mean_over_ranks(library, 0);
    const double start = now();
    for (long i = 0; i < batch; ++i) cell.call();
    const double took = mean_over_ranks(library, now() - start);
    if (took >= least_seconds) return took / static_cast<double>(batch);
    batch *= static_cast<long>(std::clamp(1.5 * least_seconds / took, 2.0, 30.0));
  }
}

double time_batch_and_check(Library& library, Cell& cell, double least_seconds) {
  const double seconds = time_batch(library, cell, least_seconds);
  cell.check();
  return seconds;
}

/// The slowest rank's seconds for one checked call, where a call takes too long for batches.
double time_one_call(Library& library, Cell& cell, double /*least_seconds*/) {
  std::vector<float> seconds(library.size());
  cell.fill();
  mean_over_ranks(library, 0);
  const double start = now();
  cell.call();
  seconds[library.rank()] = static_cast<float>(now() - start);
  library.sum(seconds);
  cell.verify();
  return std::ranges::max(seconds);
}

double loopback_bytes() { return kernel_figure("/proc/net/dev", "lo"); }

/// The arguments are the least seconds of a batch, and then the cells.
void time_cells(double (*time)(Library&, Cell&, double), Arguments arguments) {
  if (arguments.empty()) throw std::invalid_argument("the least seconds of a batch are missing");
  const auto library = join();
  for (const std::string& name : arguments.subspan(1)) {
    const double loopback_before = loopback_bytes();
    Cell cell(*library, name);
    cell.warm_up();
    const double seconds = time(*library, cell, std::stod(arguments.front()));
    mean_over_ranks(*library, 0);
    if (library->rank() != 0) continue;
    report(name + ":calls", static_cast<double>(cell.calls()));
    report(name + ":loopback", loopback_bytes() - loopback_before);
    report(name, seconds);
  }
}

double context_switches() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_nvcsw + usage.ru_nivcsw);
}

/// What one call costs this rank, with all its threads. The loopback bytes are those of all ranks.
void count_costs(const std::string& name, long calls, const std::string& every_call, const std::string& yield) {
  const Tracepoint system_calls(std::stoul(every_call));
  const Tracepoint yields(std::stoul(yield));
  const auto library = join();
  Cell cell(*library, name);
  cell.check();
  const auto totals = [&] {
    mean_over_ranks(*library, 0);
    return std::map<std::string, double>{{"system_calls", system_calls.passes()},
                                         {"yields", yields.passes()},
                                         {"switches", context_switches()},
                                         {"loopback", loopback_bytes()}};
  };
  const auto before = totals();
  for (long i = 0; i < calls; ++i) cell.call();
  for (const auto& [cost, total] : totals()) report(cost, (total - before.at(cost)) / static_cast<double>(calls));
  mean_over_ranks(*library, 0);
}

void weigh(const std::string& name) {
  const auto library = join();
  Cell cell(*library, name);
  const double before = status_bytes("VmRSS");
  cell.check();
  report("added", status_bytes("VmHWM") - before);
  report("shared", status_bytes("RssShmem"));
}

/// Each time includes the next collective, so that no work can be put off beyond it.
void time_checkpoints(std::size_t size) {
  constexpr int later_calls = 6;
  const auto library = join();
  std::vector<float> state(size / sizeof(float), 0.5F);
  const auto seconds_each = [&](int calls) {
    mean_over_ranks(*library, 0);
    const double start = now();
    for (int call = 0; call < calls; ++call) {
      state.back() += 1;
      library->checkpoint(state);
      mean_over_ranks(*library, 0);
    }
    return (now() - start) / calls;
  };
  const double before = status_bytes("VmRSS");
  report("first", seconds_each(1));
  report("later", seconds_each(later_calls));
  report("added", status_bytes("VmHWM") - before);
  if (library->restore() != state) throw std::runtime_error("restore did not give the last checkpoint");
}

// Rank 0 comes two seconds late. The others report the share of a core that they use in the second of those.
void wait_for_straggler() {
  const auto library = join();
  mean_over_ranks(*library, 0);
  const std::jthread meter([is_late = library->rank() == 0] {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    const std::clock_t start = std::clock();
    std::this_thread::sleep_for(std::chrono::seconds(1));
    if (!is_late) report("cpu", static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  });
  if (library->rank() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2200));
  mean_over_ranks(*library, 0);
}

void wait_until_closed(const std::string& descriptor) {
  if (char byte = 0; read(std::stoi(descriptor), &byte, 1) != 0) throw std::runtime_error("the gate did not close");
}

// The second gate keeps early finishers from disturbing the others by exiting.
void rendezvous(const std::string& start_gate, const std::string& exit_gate) {
  report("ready", 0);
  wait_until_closed(start_gate);
  const auto library = join();
  if (mean_over_ranks(*library, 1) != 1) throw std::runtime_error("the first allreduce gave a wrong result");
  report("done", now());
  wait_until_closed(exit_gate);
}

void run(const std::vector<std::string>& arguments) {
  const std::string& task = arguments.at(0);
  if (task == "time") {
    time_cells(time_batch_and_check, Arguments(arguments).subspan(1));
  } else if (task == "time_again") {
    time_cells(time_batch, Arguments(arguments).subspan(1));
  } else if (task == "time_one_call") {
    time_cells(time_one_call, Arguments(arguments).subspan(1));
  } else if (task == "count") {
    count_costs(arguments.at(1), std::stol(arguments.at(2)), arguments.at(3), arguments.at(4));
  } else if (task == "weigh") {
    weigh(arguments.at(1));
  } else if (task == "checkpoint") {
    time_checkpoints(std::stoul(arguments.at(1)));
  } else if (task == "wait") {
    wait_for_straggler();
  } else if (task == "rendezvous") {
    rendezvous(arguments.at(1), arguments.at(2));
  } else if (task == "meet") {
    mean_over_ranks(*join(), 0);
  } else {
    throw std::invalid_argument("unknown task " + task);
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) { return bench::run_task(bench::run, argc, argv); }
