// One rank of the speed benchmark. It times every library, through `Library`.

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "figures.hpp"
#include "library.hpp"

namespace bench {
namespace {

using Arguments = std::span<const std::string>;

/// Also serves as a barrier.
float mean_over_ranks(Library& library, double value) {
  auto total = static_cast<float>(value);
  library.sum({&total, 1});
  return total / static_cast<float>(library.size());
}

/// A collective and a size, such as "allreduce:1024".
class Cell {
 public:
  Cell(Library& library, const std::string& name)
      : library_(library),
        collective_(name.substr(0, name.find(':'))),
        values_(std::stoul(name.substr(name.find(':') + 1)) / sizeof(float)) {
    if (collective_ == "allreduce") {
      call_ = library.prepare_sum(values_);
    } else if (collective_ == "request") {
      call_ = [this](long /*round*/) { library_.sum_by_request(values_); };
    } else if (collective_ == "broadcast") {
      call_ = [this](long round) { library_.broadcast(values_, static_cast<int>(round % library_.size())); };
    } else if (collective_ == "allgather") {
      call_ = [this](long /*round*/) { library_.allgather(values_); };
    } else if (collective_ == "alltoall") {
      received_.resize(values_.size());
      call_ = [this](long /*round*/) { library_.alltoall(values_, received_); };
    } else if (collective_ == "pingpong") {
      received_.resize(values_.size());
      call_ = [this, rank = library.rank()](long /*round*/) {
        if (rank == 0) library_.send(values_, 1);
        library_.receive(received_, 1 - rank);
        if (rank == 1) library_.send(values_, 0);
      };
    } else {
      throw std::invalid_argument("unknown collective " + collective_);
    }
  }

  /// Makes one call on fresh values, and checks every element.
  void check() {
    const int size = library_.size();
    const auto root = static_cast<int>(calls_ % size);
    // With 32-bit indices and no early exit these loops are vectorised. Otherwise they take longer than the calls.
    const auto count = static_cast<int>(values_.size());
    const int share = std::max(1, count / size);
    const auto value = [](int index, int rank) { return static_cast<float>(index % 1021 + rank); };
    const std::vector<float>& result = received_.empty() ? values_ : received_;
    const auto expect = [&](const auto& expected) {
      int wrong = 0;
      for (int i = 0; i < count; ++i) wrong += result[i] != expected(i) ? 1 : 0;
      if (wrong > 0) throw std::runtime_error(collective_ + " gave a wrong result");
    };
    const int rank = library_.rank();
    for (int i = 0; i < count; ++i) values_[i] = value(i, rank);
    std::ranges::fill(received_, -1.0F);
    call_(calls_++);
    const int sum_of_ranks = size * (size - 1) / 2;
    const bool is_sum = collective_ == "allreduce" || collective_ == "request";
    if (is_sum) expect([&](int i) { return value(i, 0) * size + sum_of_ranks; });
    if (collective_ == "broadcast") expect([&](int i) { return value(i, root); });
    if (collective_ == "allgather") expect([&](int i) { return value(i, i / share); });
    if (collective_ == "alltoall") expect([&](int i) { return value(rank * share + i % share, i / share); });
    if (collective_ == "pingpong") expect([&](int i) { return value(i, 1 - rank); });
  }

  /// Seconds per call, in the first batch of calls that lasts `least_seconds`.
  double time(double least_seconds) {
    for (long batch = collective_ == "broadcast" ? library_.size() : 2;;) {
      mean_over_ranks(library_, 0);
      const double start = now();
      for (long i = 0; i < batch; ++i) call_(calls_++);
      const double took = mean_over_ranks(library_, now() - start);
      if (took >= least_seconds) return took / static_cast<double>(batch);
      batch *= static_cast<long>(std::clamp(1.5 * least_seconds / took, 2.0, 30.0));
    }
  }

  [[nodiscard]] long calls() const { return calls_; }

 private:
  Library& library_;
  std::string collective_;
  std::vector<float> values_;
  /// Empty for a call that works in place.
  std::vector<float> received_;
  Repeatable call_;
  long calls_ = 0;
};

double loopback_bytes() { return kernel_figure("/proc/net/dev", "lo"); }

void time_cells(double least_seconds, Arguments names) {
  const auto library = join();
  for (const std::string& name : names) {
    const double loopback_before = loopback_bytes();
    Cell cell(*library, name);
    cell.check();
    const double seconds = cell.time(least_seconds);
    cell.check();
    mean_over_ranks(*library, 0);
    if (library->rank() != 0) continue;
    report(name + ":calls", static_cast<double>(cell.calls()));
    report(name + ":loopback", loopback_bytes() - loopback_before);
    report(name, seconds);
  }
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
    time_cells(std::stod(arguments.at(1)), Arguments(arguments).subspan(2));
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
