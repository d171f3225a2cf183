// Breaks the rule that its argument names, to show that the stand-in notices. With "none" it breaks no rule.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <thread>

#include "tests/device/driver.hpp"

namespace {

ncclUniqueId new_id() {
  ncclUniqueId id{};
  expect_success(NCCL(ncclGetUniqueId)(&id), "ncclGetUniqueId");
  return id;
}

ncclConfig_t non_blocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

/// A rank whose init has begun.
struct Rank {
  explicit Rank(ncclUniqueId id = new_id(), int rank = 0, int world_size = 1, int device = -1,
                ncclConfig_t config = non_blocking())
      : stream(use_gpu(device >= 0 ? device : rank)) {
    NCCL(ncclCommInitRankConfig)(&comm, world_size, id, rank, &config);
  }

  Rank& ready() {
    settle(NCCL(ncclCommGetAsyncError), comm);
    return *this;
  }
  ncclResult_t poll() const {
    ncclResult_t state = ncclSuccess;
    NCCL(ncclCommGetAsyncError)(comm, &state);
    return state;
  }
  ncclResult_t sum(std::size_t count = 8, ncclDataType_t type = ncclInt32) const {
    return NCCL(ncclAllReduce)(data.data(), data.data(), count, type, ncclSum, comm, stream);
  }
  void finish() const { CUDA(cuStreamSynchronize, stream); }

  CUstream stream;
  DeviceArray<int> data{std::vector<int>(8, 1), stream};
  ncclComm_t comm = nullptr;
};

using Mistakes = std::map<std::string, std::function<void()>>;

void meet(int second_rank, int second_world_size, int second_device) {
  const ncclUniqueId id = new_id();
  Rank first(id, 0, 2);
  const Rank second(id, second_rank, second_world_size, second_device);
  first.ready();
}

void init_with(const std::function<void(ncclConfig_t&)>& change) {
  ncclConfig_t config = non_blocking();
  change(config);
  const Rank rank(new_id(), 0, 1, 0, config);
}

Mistakes mistakes_in_init() {
  return {
      {"id_damaged",
       [] {
         ncclUniqueId id = new_id();
         id.internal[127] ^= 1;
         const Rank rank(id);
       }},
      {"id_used_twice",
       [] {
         const ncclUniqueId id = new_id();
         const Rank first(id);
         const Rank second(id);
       }},
      {"rank_out_of_range", [] { const Rank rank(new_id(), 2, 2); }},
      {"world_sizes_differ", [] { meet(1, 3, 1); }},
      {"shared_gpu", [] { meet(1, 2, 0); }},
      {"blocking", [] { init_with([](ncclConfig_t& config) { config.blocking = 1; }); }},
      {"bad_magic", [] { init_with([](ncclConfig_t& config) { config.magic = 0; }); }},
      {"no_device",
       [] {
         ncclComm_t comm = nullptr;
         ncclConfig_t config = non_blocking();
         NCCL(ncclCommInitRankConfig)(&comm, 1, new_id(), 0, &config);
       }},
      {"second_init",
       [] {
         const Rank first;
         const Rank second;
       }},
      {"call_during_init", [] { Rank().sum(); }},
  };
}

void sum_with_counts(std::size_t first_count, std::size_t second_count) {
  const ncclUniqueId id = new_id();
  Rank first(id, 0, 2);
  Rank second(id, 1, 2);
  first.ready().sum(first_count);
  second.ready().sum(second_count);
  first.ready();
  second.ready().finish();
  first.finish();
  expect(first.data.read(first.stream) == std::vector(8, 2), "the sum");
  NCCL(ncclCommFinalize)(first.comm);
  NCCL(ncclCommFinalize)(second.comm);
  NCCL(ncclCommDestroy)(first.ready().comm);
  NCCL(ncclCommDestroy)(second.ready().comm);
}

Mistakes mistakes_in_calls(Rank& rank) {
  return {
      {"none",
       [&] {
         sum_with_counts(8, 8);
         NCCL(ncclCommAbort)(rank.comm);
       }},
      {"counts_differ", [] { sum_with_counts(8, 7); }},
      {"stream_touched_early",
       [&] {
         rank.sum();
         CUDA(cuStreamQuery, rank.stream);
       }},
      {"host_reads_device", [&] { std::printf("%d\n", *rank.data.data()); }},
      {"per_thread_stream",
       [&] {
         rank.stream = CU_STREAM_PER_THREAD;
         rank.sum();
       }},
      {"launches_race",
       [&] {
         Rank other;
         other.ready();
         for (rank.sum(), other.sum();; other.poll()) rank.poll();
       }},
      {"range_too_long", [&] { rank.sum(9); }},
      {"unknown_type", [&] { rank.sum(1, static_cast<ncclDataType_t>(15)); }},
      {"in_place_offset",
       [&] { NCCL(ncclAllGather)(rank.data.data() + 1, rank.data.data(), 4, ncclInt32, rank.comm, rank.stream); }},
      {"buffer_freed",
       [&] {
         NCCL(ncclGroupStart)();
         rank.sum();
         CUDA(cuMemFree_v2, rank.data.address());
         NCCL(ncclGroupEnd)();
         rank.ready();
       }},
      {"group_left_open", [] { std::thread([] { NCCL(ncclGroupStart)(); }).join(); }},
      {"group_never_started", [] { NCCL(ncclGroupEnd)(); }},
      {"two_threads",
       [&] {
         const auto poll_for_ever = [&, get_state = NCCL(ncclCommGetAsyncError)] {
           for (ncclResult_t state{};;) get_state(rank.comm, &state);
         };
         std::thread(poll_for_ever).detach();
         poll_for_ever();
       }},
  };
}

/// Reads the output of a stalled call: behind it on the stream, before an abort or after.
void read_stalled_output(Rank& rank) {
  rank.sum();
  rank.ready();
  std::atomic<bool> aborted = false;
  std::thread reader([&] {
    const std::vector<int> output = rank.data.read(rank.stream);
    std::printf("%s, %s\n", aborted ? "blocked until abort" : "not blocked", output[0] != 1 ? "poisoned" : "intact");
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  aborted = true;
  NCCL(ncclCommAbort)(rank.comm);
  reader.join();
}

Mistakes mistakes_at_the_end(Rank& rank) {
  return {
      {"read_stalled_output", [&] { read_stalled_output(rank); }},
      {"call_after_error",
       [&] {
         for (ncclResult_t state = rank.sum(); state != ncclRemoteError;) state = rank.poll();
         rank.sum();
       }},
      {"destroy_without_finalize", [&] { NCCL(ncclCommDestroy)(rank.comm); }},
      {"poll_after_abort",
       [&] {
         NCCL(ncclCommAbort)(rank.comm);
         rank.poll();
       }},
      {"left_at_exit", [] {}},
  };
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string name = argv[1];
  if (name == "unload") return dlclose(dlopen(secure_getenv("RALLYPOINT_NCCL_PATH"), RTLD_NOW));
  if (const Mistakes early = mistakes_in_init(); early.contains(name)) {
    early.at(name)();
    return 0;
  }
  Rank rank;
  Mistakes later = mistakes_in_calls(rank.ready());
  later.merge(mistakes_at_the_end(rank));
  later.at(name)();
  return 0;
}
