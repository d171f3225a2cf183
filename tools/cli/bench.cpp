#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "bench_links.hpp"
#include "bench_memory.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "environment.hpp"
#include "posix.hpp"

namespace rallypoint::cli {
namespace {

constexpr std::size_t rounds = 5;
constexpr int default_workers = 4;

/// Small whole numbers, so that every sum is exact in whatever order it is made.
float input_value(std::size_t rank, std::size_t index) { return static_cast<float>((rank % 5) + (index % 61)); }

enum class Collective { allreduce, allgather, broadcast, reduce_scatter };

Collective collective_named(std::string_view name) {
  if (name == "allgather") return Collective::allgather;
  if (name == "broadcast") return Collective::broadcast;
  if (name == "reduce_scatter") return Collective::reduce_scatter;
  return Collective::allreduce;
}

/// One collective at one size, which is that of the whole buffer: all ranks' blocks together, where it has blocks.
class Trial {
 public:
  Trial(Communicator& comm, Collective collective, std::size_t bytes)
      : comm_(comm),
        collective_(collective),
        rank_(static_cast<std::size_t>(comm.rank())),
        world_(static_cast<std::size_t>(comm.world_size())) {
    const bool in_blocks = collective == Collective::allgather || collective == Collective::reduce_scatter;
    const std::size_t blocks = in_blocks ? world_ : 1;
    block_ = std::max<std::size_t>(1, bytes / sizeof(float) / blocks);
    count_ = block_ * blocks;
  }

  [[nodiscard]] std::size_t bytes() const { return count_ * sizeof(float); }
  /// In elements; reduce_scatter's output lies after its input.
  [[nodiscard]] std::size_t room() const { return count_ + (collective_ == Collective::reduce_scatter ? block_ : 0); }

  /// What the busiest link carries per byte of the buffer, which makes bandwidths comparable across world sizes.
  [[nodiscard]] double bus_factor() const {
    const double share_of_others = static_cast<double>(world_ - 1) / static_cast<double>(world_);
    if (collective_ == Collective::broadcast) return 1;
    return collective_ == Collective::allreduce ? 2 * share_of_others : share_of_others;
  }

  /// Seconds per call on the slowest rank: the median of some rounds that together take about `budget` seconds.
  double measure(Memory& memory, double budget) {
    check(memory);
    memory.write(std::vector<float>(room()));  // Sums of zeros do not overflow, however often they are repeated.
    std::size_t calls = 1;
    while (time_calls(memory, calls) < budget / rounds / 2) calls *= 2;
    std::array<double, rounds> times{};
    for (double& time : times) time = time_calls(memory, calls) / static_cast<double>(calls);
    check(memory);
    std::ranges::sort(times);
    return times[rounds / 2];
  }

 private:
  void call(Memory& memory, std::size_t root) {
    const CallOptions options{.label = "bench", .cuda = memory.device()};
    void* const all = memory.data();
    switch (collective_) {
      case Collective::allreduce:
        return comm_.allreduce(all, count_, DataType::float32, Op::sum, options);
      case Collective::broadcast:
        return comm_.broadcast(all, bytes(), static_cast<int>(root), options);
      case Collective::allgather:
        return comm_.allgather(static_cast<const void*>(memory.data() + (rank_ * block_)), block_ * sizeof(float), all,
                               options);
      case Collective::reduce_scatter:
        return comm_.reduce_scatter(all, memory.data() + count_, block_, DataType::float32, Op::sum, options);
    }
  }

  double time_calls(Memory& memory, std::size_t calls) {
    comm_.barrier();
    const auto start = Clock::now();
    for (std::size_t i = 0; i < calls; ++i) call(memory, i % world_);
    if (memory.device()) comm_.synchronize();
    double elapsed = Seconds(Clock::now() - start).count();
    comm_.allreduce(&elapsed, 1, DataType::float64, Op::max);
    return elapsed;
  }

  void check(Memory& memory) {
    std::vector<float> values(room());
    for (std::size_t i = 0; i < count_; ++i) values[i] = input_value(rank_, i);
    memory.write(values);
    call(memory, world_ - 1);
    if (memory.device()) comm_.synchronize();
    memory.read(values);

    float sum_at_zero = 0;
    for (std::size_t rank = 0; rank < world_; ++rank) sum_at_zero += input_value(rank, 0);
    const auto expected = [&](std::size_t i) {
      if (collective_ == Collective::broadcast) return input_value(world_ - 1, i);
      if (collective_ == Collective::allgather) return input_value(i / block_, i);
      const std::size_t source = collective_ == Collective::reduce_scatter ? (rank_ * block_) + i : i;
      return sum_at_zero + (static_cast<float>(world_) * input_value(0, source));
    };
    const auto output = std::span(values).subspan(collective_ == Collective::reduce_scatter ? count_ : 0);
    for (std::size_t i = 0; i < output.size(); ++i) {
      if (output[i] == expected(i)) continue;
      throw std::runtime_error(fmt::format("wrong result at {}: element {} on rank {} is {}, not {}",
                                           describe_size(bytes()), i, rank_, output[i], expected(i)));
    }
  }

  Communicator& comm_;
  Collective collective_;
  std::size_t rank_;
  std::size_t world_;
  std::size_t block_;
  std::size_t count_;
};

void measure_group(Communicator& comm, const BenchOptions& options) {
  std::vector<Trial> trials;
  std::size_t room = 0;
  for (const std::size_t size : options.sizes) {
    room = std::max(room, trials.emplace_back(comm, collective_named(options.collective), size).room());
  }
  const auto memory = options.device == "cuda" ? cuda_memory(room, comm.local_rank()) : host_memory(room);

  const bool prints_table = comm.rank() == 0 && !options.json;
  const bool prints_json = comm.rank() == 0 && options.json;
  if (prints_table) {
    show(fmt::format("{} of float32, {} workers, {} buffers; every size is checked\n{:>10}{:>14}{:>12}\n",
                     options.collective, comm.world_size(), options.device, "size", "time (us)", "bus GB/s"));
  }
  std::string results;
  for (Trial& trial : trials) {
    if (prints_json) say("measuring " + describe_size(trial.bytes()));
    const double seconds = trial.measure(*memory, options.seconds_per_size);
    const double bandwidth = static_cast<double>(trial.bytes()) * trial.bus_factor() / seconds;
    if (prints_table) {
      show(fmt::format("{:>10}{:>14.1f}{:>12.3f}\n", describe_size(trial.bytes()), seconds * 1e6, bandwidth / 1e9));
    }
    results += fmt::format(R"({}{{"bytes":{},"seconds":{:.6g},"bus_bytes_per_second":{:.6g}}})",
                           results.empty() ? "" : ",", trial.bytes(), seconds, bandwidth);
  }
  if (prints_json) {
    show(fmt::format(R"({{"collective":"{}","workers":{},"device":"{}","results":[{}]}})"
                     "\n",
                     options.collective, comm.world_size(), options.device, results));
  }
}

int start_group(const BenchOptions& options) {
  RunOptions group;
  group.settings["workers"] = std::to_string(options.workers.value_or(default_workers));
  group.nodes = 1;
  group.no_prefix = true;
  group.input_task = "none";
  group.command = {std::filesystem::read_symlink("/proc/self/exe"), "bench", "--collective=" + options.collective,
                   "--device=" + options.device, fmt::format("--seconds={}", options.seconds_per_size)};
  for (const std::size_t size : options.sizes) group.command.push_back(fmt::format("--sizes={}", size));
  if (options.json) group.command.emplace_back("--json");
  return run(group);
}

void work_and_leave(Communicator& comm, const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    comm.abort(error.what());
    throw;
  }
  comm.leave();
}

int bench_links(const BenchOptions& options) {
  Communicator comm = Communicator::join();
  const bool speaks = comm.rank() == 0;
  std::vector<MeasuringHost> hosts;
  work_and_leave(comm, [&] {
    hosts = find_hosts(comm);
    if (hosts.size() > 1) measure_links(comm, hosts, options);
  });
  if (hosts.size() > 1 || !speaks) return exit_success;
  throw UsageError(
      fmt::format("--links measures between hosts, but this job has only {}; start it on each host, as in: "
                  "rallypoint tracker -n 16 -- srun -N 16 rallypoint bench --links",
                  printable(hosts.front().name)));
}

}  // namespace

int bench(const BenchOptions& options) {
  if (options.links) return bench_links(options);
  if (!options.workers) {
    Communicator comm = Communicator::join();
    // A group of one is still a group, if a launcher made it.
    if (comm.world_size() > 1 || variable("RALLYPOINT_TRACKER") || variable("RALLYPOINT_BACKEND")) {
      work_and_leave(comm, [&] { measure_group(comm, options); });
      return exit_success;
    }
  }
  return start_group(options);
}

}  // namespace rallypoint::cli
