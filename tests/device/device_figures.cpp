// Run as every rank of a job. Measures one figure beside its bare counterpart, in turns, and rank 0 prints the medians.
//   device_figures enqueue   host time per small allreduce, beside the same call on a non-blocking NCCL communicator
//   device_figures staging   bandwidth of a staged allreduce, beside a pinned copy of the buffer out and back
#include <fmt/core.h>
#include <rallypoint/worker.hpp>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>

#include "tests/device/driver.hpp"

namespace {

using Step = std::function<void()>;

/// The median seconds of each step. `settle` runs between steps, off the clock.
std::pair<double, double> race(const Step& ours, const Step& bare, const Step& settle) {
  const auto time = [&](const Step& step) {
    const auto start = std::chrono::steady_clock::now();
    step();
    const rallypoint::Seconds taken = std::chrono::steady_clock::now() - start;
    settle();
    return taken.count();
  };
  const auto median = [](std::vector<double>& times) {
    std::ranges::sort(times);
    return times[times.size() / 2];
  };
  std::vector<double> our_times;
  std::vector<double> bare_times;
  for (int round = 0; round < 11; ++round) {
    our_times.push_back(time(ours));
    bare_times.push_back(time(bare));
  }
  return {median(our_times), median(bare_times)};
}

std::string measure_enqueue(rallypoint::Communicator& comm, const rallypoint::Cuda& where, CUstream stream) {
  constexpr int calls = 50;
  const char* named = secure_getenv("RALLYPOINT_NCCL_PATH");
  const char* library = named != nullptr ? named : "libnccl.so.2";
  ncclUniqueId id{};
  std::memcpy(&id, comm.nccl_unique_id().data(), sizeof id);
  auto* const allreduce = FUNCTION_IN(library, ncclAllReduce);
  auto* const get_state = FUNCTION_IN(library, ncclCommGetAsyncError);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t bare = nullptr;
  FUNCTION_IN(library, ncclCommInitRankConfig)(&bare, comm.world_size(), id, comm.rank(), &config);
  settle(get_state, bare);

  const DeviceArray<float> data(std::vector<float>(256), stream);
  const auto [our_time, bare_time] = race(
      [&] {
        for (int call = 0; call < calls; ++call) comm.allreduce(data.data(), 256, rallypoint::Op::sum, {.cuda = where});
      },
      [&] {
        for (int call = 0; call < calls; ++call) {
          settle(get_state, bare, allreduce(data.data(), data.data(), 256, ncclFloat32, ncclSum, bare, stream));
        }
      },
      [&] { comm.synchronize({.cuda = where}); });
  comm.barrier();
  FUNCTION_IN(library, ncclCommAbort)(bare);
  return fmt::format("enqueue: {:.1f} us, bare NCCL {:.1f} us, ratio {:.2f}", our_time / calls * 1e6,
                     bare_time / calls * 1e6, our_time / bare_time);
}

std::string measure_staging(rallypoint::Communicator& comm, const rallypoint::Cuda& where, CUstream stream,
                            std::size_t size) {
  const DeviceArray<float> data(std::vector<float>(size / sizeof(float)), stream);
  void* pinned = nullptr;
  CUDA(cuMemHostAlloc, &pinned, size, 0);
  const auto [our_time, bare_time] =
      race([&] { comm.allreduce(data.data(), data.size(), rallypoint::Op::sum, {.cuda = where}); },
           [&] {
             CUDA(cuMemcpyDtoHAsync_v2, pinned, data.address(), size, stream);
             CUDA(cuMemcpyHtoDAsync_v2, data.address(), pinned, size, stream);
             CUDA(cuStreamSynchronize, stream);
           },
           [&] { comm.synchronize(); });
  const double gigabytes = static_cast<double>(size) / 1e9;
  return fmt::format("staging: {:.2f} GB/s, bare pinned copy {:.2f} GB/s, ratio {:.2f}", gigabytes / our_time,
                     gigabytes / bare_time, bare_time / our_time);
}

}  // namespace

int main(int argc, char** argv) {
  const bool staging = argc > 1 && std::string(argv[1]) == "staging";
  rallypoint::WorkerSettings settings;
  settings.device_transport = staging ? "staged" : "nccl";
  auto comm = rallypoint::Communicator::join(settings);
  const int device = comm.local_rank() % count_gpus();
  CUstream stream = use_gpu(device);
  const rallypoint::Cuda where{device, stream};
  const std::string figure =
      staging ? measure_staging(comm, where, stream, 32U << 20U) : measure_enqueue(comm, where, stream);
  if (comm.rank() == 0) fmt::print("{} ({} ranks, {} GPUs)\n", figure, comm.world_size(), count_gpus());
  comm.leave();
}
