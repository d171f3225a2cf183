// A rank that takes the steps on its command line, such as `allreduce=100 synchronize`, and prints "done STEP" after
// each. With `threads=N` first, N threads of an in-memory group take them.
#include <fmt/core.h>
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <thread>

#include "tests/device/sweeps.hpp"

using rallypoint::DataType;
using rallypoint::ErrorCode;
using rallypoint::Op;

namespace {

std::atomic<bool> interrupt_requested;

void say(const std::string& line) {
  std::fputs((line + '\n').c_str(), stdout);
  std::fflush(stdout);
}

/// Stands for a kernel that runs until `released`.
void hold_stream(CUstream stream, std::atomic<bool>& released) {
  const auto hold = [](void* flag) { static_cast<std::atomic<bool>*>(flag)->wait(false); };
  CUDA(cuLaunchHostFunc, stream, hold, &released);
}

class Script {
 public:
  explicit Script(rallypoint::Communicator& comm) : comm_(comm) {}

  void take(const std::string& step) {
    const std::size_t equals = step.find('=');
    const int number = equals == std::string::npos ? 0 : std::stoi(step.substr(equals + 1));
    const std::map<std::string, std::function<void()>> steps{
        {"device", [&] { select(number); }},
        {"allreduce", [&] { allreduce(number != 0 ? number : 1000); }},
        {"synchronize", [&] { synchronize(); }},
        {"barrier", [&] { comm_.barrier(); }},
        {"wait_for_input", [] { std::getchar(); }},
        {"wait_for_stream", [&] { CUDA(cuStreamSynchronize, seat().stream); }},
        {"interrupt", [] { interrupt_requested = true; }},
        {"reductions", [&] { sweep_reductions(seat()); }},
        {"collectives", [&] { sweep_collectives(seat(), number); }},
        {"burst", [&] { burst(number); }},
        {"behind_a_kernel", [&] { allreduce_behind_a_kernel(); }},
        {"endless_kernel", [&] { hold_stream(seat().stream, *new std::atomic<bool>); }},
        {"bad_arguments", [&] { pass_bad_arguments(); }},
        {"gather_into_nothing",
         [&] { gather_into([]() -> void* { throw rallypoint::Error(ErrorCode::invalid_argument, "no room"); }); }},
        {"gather_into_host", [&] { gather_into([] { return &interrupt_requested; }); }},
        {"gather", [&] { gather_into([&] { return new_term(comm_.world_size()).data(); }); }},
        {"own_allreduce", [&] { allreduce_through_nccl(); }},
        {"synchronize_stream", [&] { synchronize(seat().options()); }},
        {"unique_id", [&] { say(fmt::format("id {:02x}", fmt::join(as_numbers(comm_.nccl_unique_id()), ""))); }},
        {"nccl_communicator", [&] { comm_.nccl_communicator(0); }},
        {"checkpoint", [&] { comm_.checkpoint("state", 5); }},
        {"recover", [&] { recover(); }},
    };
    steps.at(step.substr(0, equals))();
    say("done " + step);
  }

 private:
  static std::vector<unsigned char> as_numbers(const rallypoint::Bytes& bytes) {
    const auto* first = reinterpret_cast<const unsigned char*>(bytes.data());
    return {first, first + bytes.size()};
  }

  void select(int device) {
    count_gpus();
    device_ = device;
    stream_ = use_gpu(device);
  }

  Seat seat() {
    if (stream_ == nullptr) select(comm_.local_rank() % count_gpus());
    return {comm_, device_, stream_};
  }

  /// A buffer that `synchronize` expects to have been summed, filled in stream order.
  const DeviceArray<int>& new_term(std::size_t count) {
    CUstream stream = seat().stream;
    const DeviceArray<int>& term = terms_.emplace_back(count);
    CUDA(cuMemsetD32Async, term.address(), comm_.rank() + 1, count, stream);
    return term;
  }

  void allreduce(std::size_t count) { comm_.allreduce(new_term(count).data(), count, Op::sum, seat().options()); }

  void synchronize(const rallypoint::CallOptions& options = {}) {
    comm_.synchronize(options);
    const int sum = comm_.world_size() * (comm_.world_size() + 1) / 2;
    for (const DeviceArray<int>& term : terms_) expect(term.read(stream_) == std::vector(term.size(), sum), "the sum");
    terms_.clear();
  }

  void burst(int calls) {
    const rallypoint::Stats before = comm_.stats();
    const DeviceArray<int>& term = new_term(calls);
    for (int call = 0; call < calls; ++call) comm_.allreduce(term.data() + call, 1, Op::sum, seat().options());
    synchronize();
    expect(comm_.stats().device_calls_enqueued == before.device_calls_enqueued + calls &&
               comm_.stats().device_calls_completed == before.device_calls_completed + calls,
           "every call counted");
  }

  void allreduce_behind_a_kernel() {
    static std::atomic<bool> released;
    const DeviceArray<int>& term = terms_.emplace_back(1000);
    hold_stream(seat().stream, released);
    CUDA(cuMemsetD32Async, term.address(), comm_.rank() + 1, term.size(), stream_);
    comm_.allreduce(term.data(), term.size(), Op::sum, seat().options());
    expect(comm_.stats().device_calls_completed + 1 == comm_.stats().device_calls_enqueued, "one call in flight");
    released = true;
    released.notify_all();
    synchronize();
  }

  void pass_bad_arguments() {
    const auto refuse = [&](void* data, std::size_t count, rallypoint::Cuda where) {
      try {
        comm_.allreduce(data, count, DataType::int32, Op::sum, {.cuda = where});
        expect(false, "a refusal");
      } catch (const rallypoint::Error& error) {
        if (error.code() != ErrorCode::invalid_argument) throw;
        say(fmt::format("refused: {}", error.what()));
      }
    };
    const Seat here = seat();
    const DeviceArray<int> array(8);
    std::vector<int> on_host(8);
    refuse(on_host.data(), 8, {here.device, here.stream});
    refuse(array.data(), std::size_t{1} << 42U, {here.device, here.stream});
    refuse(array.data(), 8, {count_gpus(), nullptr});
    refuse(array.data(), 8, {here.device, CU_STREAM_PER_THREAD});
    if (count_gpus() > 1) refuse(array.data(), 8, {(here.device + 1) % count_gpus(), nullptr});
    try {
      const std::vector<rallypoint::Buffer> list{{array.data(), 8, DataType::int32},
                                                 {on_host.data(), 8, DataType::int32}};
      comm_.allreduce(list, Op::sum, here.options());
      expect(false, "a refusal of the list");
    } catch (const rallypoint::Error& error) {
      if (error.code() != ErrorCode::invalid_argument) throw;
      expect(comm_.stats().device_calls_enqueued == 0, "nothing enqueued from a refused list");
    }
    CUstream captured = use_gpu(here.device);
    CUDA(cuStreamBeginCapture_v2, captured, CU_STREAM_CAPTURE_MODE_RELAXED);
    refuse(array.data(), 8, {here.device, captured});
    CUgraph graph = nullptr;
    CUDA(cuStreamEndCapture, captured, &graph);
  }

  void gather_into(const std::function<void*()>& allocate) {
    comm_.allgatherv(new_term(1).data(), sizeof(int), [&](std::size_t) { return allocate(); }, seat().options());
  }

  void allreduce_through_nccl() {
    auto* handle = static_cast<ncclComm_t>(comm_.nccl_communicator(seat().device));
    expect(handle == comm_.nccl_communicator(device_), "the same communicator again");
    const char* named = secure_getenv("RALLYPOINT_NCCL_PATH");
    const char* library = named != nullptr ? named : "libnccl.so.2";
    const DeviceArray<int>& term = new_term(1000);
    settle(FUNCTION_IN(library, ncclCommGetAsyncError), handle,
           FUNCTION_IN(library, ncclAllReduce)(term.data(), term.data(), 1000, ncclInt32, ncclSum, handle, stream_));
  }

  void recover() {
    comm_.recover([&](const std::optional<rallypoint::Bytes>&) {
      terms_.clear();
      allreduce(1000);
      synchronize();
      say(fmt::format("summed over {} in generation {}", comm_.world_size(), comm_.generation()));
      if (comm_.generation() == 0 && comm_.rank() == 1) std::getchar();
      allreduce(1000);
      synchronize();
    });
  }

  rallypoint::Communicator& comm_;
  int device_ = 0;
  CUstream stream_ = nullptr;
  std::deque<DeviceArray<int>> terms_;
};

/// Buffers are freed after the error is printed, which would block if NCCL had not been aborted by then.
bool run_rank(rallypoint::WorkerSettings settings, const std::vector<std::string>& steps) {
  settings.interrupted = [] { return interrupt_requested.load(); };
  std::optional<rallypoint::Communicator> comm;
  std::optional<Script> script;
  try {
    script.emplace(comm.emplace(rallypoint::Communicator::join(settings)));
    for (const std::string& step : steps) script->take(step);
    comm->leave();
    say("left");
    return true;
  } catch (const rallypoint::Error& error) {
    say(fmt::format("error {} rank={} other={}: {}", to_string(error.code()), error.rank().value_or(-1),
                    error.other_rank().value_or(-1), error.what()));
  } catch (const std::exception& error) {
    say(fmt::format("wrong: {}", error.what()));
  }
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<std::string> steps(argv + 1, argv + argc);
  if (steps.empty() || !steps.front().starts_with("threads=")) return run_rank({}, steps) ? 0 : 1;

  const int world_size = std::atoi(steps.front().c_str() + 8);
  steps.erase(steps.begin());
  std::atomic<int> status = 0;
  std::vector<std::thread> threads;
  threads.reserve(world_size);
  for (int rank = 0; rank < world_size; ++rank) {
    threads.emplace_back([&, rank] {
      rallypoint::WorkerSettings settings;
      settings.in_memory_world_size = world_size;
      settings.in_memory_rank = rank;
      if (!run_rank(settings, steps)) status = 1;
    });
  }
  for (std::thread& thread : threads) thread.join();
  return status;
}
