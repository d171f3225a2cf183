// Run as every rank of a job. Measures one figure beside its bare counterpart in paired rounds, and rank 0 prints it.
//   device_figures enqueue   host time per 1 KiB allreduce, beside the same call on an NCCL communicator of its own
//   device_figures list      host time for a list of 100 such buffers, beside one NCCL group
//   device_figures staging   time of a staged 32 MiB allreduce, beside a pinned copy of the buffer out and back
// The bare communicator is non-blocking like ours, or with `blocking` after the figure's name, blocking.
#include <fmt/format.h>
#include <rallypoint/worker.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <functional>

#include "tests/device/driver.hpp"

namespace {

using Step = std::function<void()>;

constexpr std::size_t small_count = 256;

/// Each step makes `calls` calls. `settle` runs between steps, off the clock.
std::string race(int calls, const Step& ours, const Step& bare, const Step& settle) {
  // The stand-in is slow, and the ordinary tests only show that this program works.
  const std::size_t rounds = secure_getenv("DEVICE_TESTS_ON") != nullptr ? 21 : 1;
  const auto time = [&](const Step& step) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) step();
    const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
    settle();
    return taken.count() / calls;
  };
  // The first calls connect.
  time(ours);
  time(bare);
  std::vector<double> our_times(rounds);
  std::vector<double> bare_times(rounds);
  std::vector<double> ratios(rounds);
  for (std::size_t round = 0; round < rounds; ++round) {
    if (round % 2 == 0) our_times[round] = time(ours);
    bare_times[round] = time(bare);
    if (round % 2 != 0) our_times[round] = time(ours);
    ratios[round] = our_times[round] / bare_times[round];
  }
  for (std::vector<double>* values : {&our_times, &bare_times, &ratios}) std::ranges::sort(*values);
  return fmt::format("{:.1f} us, bare {:.1f} us, ratio {:.2f}, quartiles {:.2f} and {:.2f}", our_times[rounds / 2],
                     bare_times[rounds / 2], ratios[rounds / 2], ratios[rounds / 4], ratios[rounds * 3 / 4]);
}

/// A communicator that is driven with nothing in between.
class BareNccl {
 public:
  BareNccl(rallypoint::Communicator& comm, bool blocking, CUstream stream) : stream_(stream) {
    ncclUniqueId id{};
    std::memcpy(&id, comm.nccl_unique_id().data(), sizeof id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking ? 1 : 0;
    NCCL(ncclCommInitRankConfig)(&handle_, comm.world_size(), id, comm.rank(), &config);
    settle(get_state_, handle_);
  }
  BareNccl(const BareNccl&) = delete;
  BareNccl& operator=(const BareNccl&) = delete;
  ~BareNccl() { abort_(handle_); }

  void sum(void* data) const { settle(get_state_, handle_, start_sum(data)); }

  void sum(const std::vector<rallypoint::Buffer>& list) const {
    group_start_();
    for (const rallypoint::Buffer& buffer : list) start_sum(buffer.data);
    settle(get_state_, handle_, group_end_());
  }

 private:
  ncclResult_t start_sum(void* data) const {
    return allreduce_(data, data, small_count, ncclFloat32, ncclSum, handle_, stream_);
  }

  decltype(ncclAllReduce)* allreduce_ = NCCL(ncclAllReduce);
  decltype(ncclGroupStart)* group_start_ = NCCL(ncclGroupStart);
  decltype(ncclGroupEnd)* group_end_ = NCCL(ncclGroupEnd);
  decltype(ncclCommGetAsyncError)* get_state_ = NCCL(ncclCommGetAsyncError);
  decltype(ncclCommAbort)* abort_ = NCCL(ncclCommAbort);
  CUstream stream_;
  ncclComm_t handle_ = nullptr;
};

std::string measure_launches(rallypoint::Communicator& comm, const rallypoint::CallOptions& on_gpu, CUstream stream,
                             bool as_list, bool blocking) {
  constexpr std::size_t buffers = 100;
  const DeviceArray<float> data(std::vector<float>(buffers * small_count), stream);
  std::vector<rallypoint::Buffer> list(buffers);
  for (std::size_t index = 0; index < buffers; ++index) {
    list[index] = {data.data() + index * small_count, small_count, rallypoint::DataType::float32};
  }
  const BareNccl bare(comm, blocking, stream);
  const Step settle = [&] { comm.synchronize(on_gpu); };
  if (as_list) {
    return race(2, [&] { comm.allreduce(list, rallypoint::Op::sum, on_gpu); }, [&] { bare.sum(list); }, settle);
  }
  return race(
      20, [&] { comm.allreduce(data.data(), small_count, rallypoint::Op::sum, on_gpu); },
      [&] { bare.sum(data.data()); }, settle);
}

std::string measure_staging(rallypoint::Communicator& comm, const rallypoint::CallOptions& on_gpu, CUstream stream) {
  constexpr std::size_t size = 32U << 20U;
  const DeviceArray<float> data(std::vector<float>(size / sizeof(float)), stream);
  void* pinned = nullptr;
  CUDA(cuMemHostAlloc, &pinned, size, 0);
  return race(
      1, [&] { comm.allreduce(data.data(), data.size(), rallypoint::Op::sum, on_gpu); },
      [&] {
        CUDA(cuMemcpyDtoHAsync_v2, pinned, data.address(), size, stream);
        CUDA(cuMemcpyHtoDAsync_v2, data.address(), pinned, size, stream);
        CUDA(cuStreamSynchronize, stream);
      },
      [&] { comm.synchronize(); });
}

}  // namespace

int main(int argc, char** argv) {
  const std::string name = argc > 1 ? argv[1] : "enqueue";
  const bool blocking = argc > 2 && std::string(argv[2]) == "blocking";
  rallypoint::WorkerSettings settings;
  settings.device_transport = name == "staging" ? "staged" : "nccl";
  auto comm = rallypoint::Communicator::join(settings);
  const int device = comm.local_rank() % count_gpus();
  CUstream stream = use_gpu(device);
  const rallypoint::CallOptions on_gpu{.cuda = rallypoint::Cuda{device, stream}};
  const std::string figure = name == "staging" ? measure_staging(comm, on_gpu, stream)
                                               : measure_launches(comm, on_gpu, stream, name == "list", blocking);
  if (comm.rank() == 0) {
    fmt::print("{}{}: {} ({} ranks, {} GPUs)\n", name, blocking ? " beside blocking NCCL" : "", figure,
               comm.world_size(), count_gpus());
  }
  comm.leave();
}
