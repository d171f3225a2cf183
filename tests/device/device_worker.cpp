// A rank that takes the steps on its command line, such as `allreduce=100 synchronize`, and prints "done STEP" after
// each. With `threads=N` first, N threads of an in-memory group take them; with `jobs=N`, N groups of one thread. A
// step that starts with a rank, such as `1:barrier`, is for that rank alone. After `second_job`, threads are in a
// second group too: `b.barrier` is a step in it, and `b&allreduce` one that another thread takes. `@20.barrier` is a
// step in the subgroup of ranks 2 and 0, which its first step makes, and names "g20"; the other ranks skip it.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <thread>

#include "tests/device/buffers.hpp"
#include "tests/device/sweeps.hpp"

using rallypoint::ErrorCode;
using rallypoint::Op;

namespace {

std::atomic<bool> interrupt_requested;
std::atomic<bool> interrupt_by_error;
/// The `interrupted` callback waits for this stream.
std::atomic<CUstream> awaited_by_callback;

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

  void take(std::string step) {
    if (const std::size_t colon = step.find(':'); colon != std::string::npos) {
      if (std::stoi(step) != comm_.rank()) return;
      step.erase(0, colon + 1);
    }
    if (step.starts_with("@")) return take_in_subgroup(step);
    if (step.starts_with("b.")) return second_->take(step.substr(2));
    if (step.starts_with("b&")) return launch_in_second_job(step.substr(2));
    const std::size_t equals = step.find('=');
    const int number = equals == std::string::npos ? 0 : std::stoi(step.substr(equals + 1));
    const std::map<std::string, std::function<void()>> steps{
        {"device", [&] { select(number); }},
        {"allreduce", [&] { allreduce(number != 0 ? number : 1000); }},
        {"broadcast", [&] { comm_.broadcast(new_term(1000).data(), 1000, 0, options()); }},
        {"list", [&] { allreduce_list(place(), number); }},
        {"mixed_list", [&] { allreduce_mixed_list(place()); }},
        {"managed", [&] { allreduce_managed(place()); }},
        {"calls", [&] { enqueue_singly(number); }},
        {"show_device", [&] { say(fmt::format("on GPU {}", device_)); }},
        {"count_calls", [&] { say(fmt::format("calls: {}", comm_.stats().device_calls_enqueued)); }},
        {"count_launches", [] { say(fmt::format("launches: {}", NCCL(ncclStandInLaunches)())); }},
        {"overtake", [&] { overtake_with_a_staged_call(); }},
        {"wide", [&] { layout_ = {"int32", "(2, 500)"}; }},
        {"tall", [&] { layout_ = {"int32", "(500, 2)"}; }},
        {"dates", [&] { layout_ = {"date32", "(2, 500)"}; }},
        {"unknown", [&] { layout_ = {}; }},
        {"per_thread", [&] { use_per_thread_stream(); }},
        {"read_sums", [&] { expect_sums(); }},
        {"free", [] { const DeviceArray<int> spare(1 << 20); }},
        {"free_elsewhere", [&] { free_on_another_thread(); }},
        {"reset", [&] { reset_gpu(); }},
        {"abort", [&] { comm_.abort("asked to"); }},
        {"interrupt_by_error", [] { interrupt_by_error = true; }},
        {"checkpoint_rank", [&] { comm_.checkpoint(std::to_string(comm_.rank()).data(), 1); }},
        {"synchronize", [&] { synchronize(); }},
        {"barrier", [&] { comm_.barrier(); }},
        {"wait_for_input", [] { std::getchar(); }},
        {"wait_for_stream", [&] { CUDA(cuStreamSynchronize, place().stream); }},
        {"interrupt", [] { interrupt_requested = true; }},
        {"reductions", [&] { sweep_reductions(place()); }},
        {"collectives", [&] { sweep_collectives(place(), number); }},
        {"burst", [&] { burst(number); }},
        {"behind_a_kernel", [&] { allreduce_behind_a_kernel(); }},
        {"endless_kernel", [&] { hold_stream(place().stream, *new std::atomic<bool>); }},
        {"bad_arguments", [&] { pass_bad_arguments(place()); }},
        {"host_only_calls", [&] { make_host_only_calls(place()); }},
        {"reduce", [&] { comm_.reduce(new_term(1000).data(), 1000, Op::sum, number, options()); }},
        {"failing_request", [&] { fail_in_the_background(); }},
        {"poll_own_handle", [&] { settle(NCCL(ncclCommGetAsyncError), own_handle_); }},
        {"gather_into_nothing",
         [&] { gather_into([]() -> void* { throw rallypoint::Error(ErrorCode::invalid_argument, "no room"); }); }},
        {"gather_into_host", [&] { gather_into([] { return &interrupt_requested; }); }},
        {"gather", [&] { gather_into([&] { return new_term(comm_.world_size()).data(); }); }},
        {"own_allreduce", [&] { allreduce_through_nccl(); }},
        {"synchronize_stream", [&] { synchronize(place().options()); }},
        {"unique_id", [&] { say(fmt::format("id {:02x}", fmt::join(as_numbers(comm_.nccl_unique_id()), ""))); }},
        {"nccl_communicator", [&] { comm_.nccl_communicator(stream_ != nullptr ? device_ : 0); }},
        {"checkpoint", [&] { comm_.checkpoint("state", 5); }},
        {"block_callback", [&] { awaited_by_callback = place().stream; }},
        {"second_job", [&] { join_second_job(); }},
        {"share_stream", [&] { second_->use_stream_of(place()); }},
        {"join_helper", [&] { helper_.join(); }},
        {"leave", [&] { comm_.leave(); }},
        {"recover", [&] { recover(); }},
        {"recover_in_groups", [&] { recover_in_groups(); }},
    };
    steps.at(step.substr(0, equals))();
    say("done " + step);
  }

 private:
  static std::vector<unsigned char> as_numbers(const rallypoint::Bytes& bytes) {
    const auto* first = reinterpret_cast<const unsigned char*>(bytes.data());
    return {first, first + bytes.size()};
  }

  void take_in_subgroup(const std::string& step) {
    const std::string members = step.substr(1, step.find('.') - 1);
    std::vector<int> ranks;
    for (const char digit : members) ranks.push_back(digit - '0');
    if (std::ranges::count(ranks, comm_.rank()) == 0) return;
    std::unique_ptr<Script>& script = subgroup_scripts_[members];
    if (!script) {
      script = std::make_unique<Script>(subgroups_.emplace_back(comm_.subgroup(ranks, "g" + members)));
      script->use_stream_of(place());
    }
    script->take(step.substr(members.size() + 2));
  }

  /// A pooled thread meets the job's failure, since nobody waits for the request.
  void fail_in_the_background() {
    const rallypoint::Request request = comm_.async().barrier();
    say("started");
    while (!request.done()) std::this_thread::yield();
  }

  void select(int device) {
    count_gpus();
    device_ = device;
    stream_ = use_gpu(device);
  }

  Place place() {
    if (stream_ == nullptr) select(comm_.local_rank() % count_gpus());
    return {comm_, device_, stream_};
  }

  rallypoint::CallOptions options() {
    rallypoint::CallOptions options = place().options();
    options.layout = layout_;
    return options;
  }

  void use_per_thread_stream() {
    place();
    stream_ = CU_STREAM_PER_THREAD;
  }

  void use_stream_of(const Place& other) {
    device_ = other.device;
    stream_ = other.stream;
  }

  void join_second_job() {
    rallypoint::WorkerSettings settings;
    settings.in_memory_world_size = comm_.world_size();
    settings.in_memory_rank = comm_.rank();
    settings.in_memory_group = "second";
    second_ = std::make_unique<Script>(second_comm_.emplace(rallypoint::Communicator::join(settings)));
  }

  /// Returns once NCCL has the call.
  void launch_in_second_job(const std::string& step) {
    const auto launches = NCCL(ncclStandInLaunches);
    const int before = launches();
    helper_ = std::jthread([this, step, device = place().device] {
      use_gpu(device);
      second_->take(step);
    });
    while (launches() == before) std::this_thread::yield();
  }

  void reset_gpu() {
    CUDA(cuDevicePrimaryCtxReset_v2, place().device);
    stream_ = nullptr;
  }

  void free_on_another_thread() {
    helper_ = std::jthread([device = place().device] {
      use_gpu(device);
      const DeviceArray<int> spare(1 << 20);
    });
  }

  /// A buffer that `synchronize` expects to have been summed, filled in stream order.
  const DeviceArray<int>& new_term(std::size_t count) {
    CUstream stream = place().stream;
    const DeviceArray<int>& term = terms_.emplace_back(count);
    CUDA(cuMemsetD32Async, term.address(), comm_.rank() + 1, count, stream);
    return term;
  }

  void allreduce(std::size_t count) { comm_.allreduce(new_term(count).data(), count, Op::sum, options()); }

  void synchronize(const rallypoint::CallOptions& options = {}) {
    comm_.synchronize(options);
    expect_sums();
  }

  void expect_sums() {
    const int sum = comm_.world_size() * (comm_.world_size() + 1) / 2;
    for (const DeviceArray<int>& term : terms_) expect(term.read(stream_) == std::vector(term.size(), sum), "the sum");
    terms_.clear();
  }

  void enqueue_singly(int calls) {
    const DeviceArray<int>& term = new_term(calls);
    for (int call = 0; call < calls; ++call) comm_.allreduce(term.data() + call, 1, Op::sum, place().options());
  }

  void burst(int calls) {
    const rallypoint::Stats before = comm_.stats();
    enqueue_singly(calls);
    synchronize();
    expect(comm_.stats().device_calls_enqueued == before.device_calls_enqueued + calls &&
               comm_.stats().device_calls_completed == before.device_calls_completed + calls,
           "every call counted");
  }

  void allreduce_behind_a_kernel() {
    static std::atomic<bool> released;
    const DeviceArray<int>& term = terms_.emplace_back(1000);
    hold_stream(place().stream, released);
    CUDA(cuMemsetD32Async, term.address(), comm_.rank() + 1, term.size(), stream_);
    comm_.allreduce(term.data(), term.size(), Op::sum, place().options());
    expect(comm_.stats().device_calls_completed + 1 == comm_.stats().device_calls_enqueued, "one call in flight");
    released = true;
    released.notify_all();
    synchronize();
  }

  void overtake_with_a_staged_call() {
    static std::atomic<bool> released;
    const DeviceArray<int>& term = new_term(1000);
    const DeviceArray<int> bits(8);
    const Place other{comm_, device_, use_gpu(device_)};
    // The first staged call pins memory, which waits for every stream.
    comm_.allreduce(bits.data(), bits.size(), Op::bit_or, other.options());
    const std::uint64_t before = comm_.stats().device_calls_completed;
    hold_stream(stream_, released);
    comm_.allreduce(term.data(), term.size(), Op::sum, options());
    comm_.allreduce(bits.data(), bits.size(), Op::bit_or, other.options());
    expect(comm_.stats().device_calls_completed == before, "no call counted before an earlier one is complete");
    released = true;
    released.notify_all();
    synchronize();
    expect(comm_.stats().device_calls_completed == before + 2, "both calls counted");
  }

  void gather_into(const std::function<void*()>& allocate) {
    comm_.allgatherv(new_term(1).data(), sizeof(int), [&](std::size_t) { return allocate(); }, options());
  }

  void allreduce_through_nccl() {
    auto* handle = static_cast<ncclComm_t>(comm_.nccl_communicator(place().device));
    own_handle_ = handle;
    expect(handle == comm_.nccl_communicator(device_), "the same communicator again");
    const DeviceArray<int>& term = new_term(1000);
    settle(NCCL(ncclCommGetAsyncError), handle,
           NCCL(ncclAllReduce)(term.data(), term.data(), 1000, ncclInt32, ncclSum, handle, stream_));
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

  void recover_in_groups() {
    comm_.recover([&](const std::optional<rallypoint::Bytes>&) {
      rallypoint::Communicator reversed = *comm_.split(0, -comm_.rank());
      // It outlives the generation, as the whole group does.
      rallypoint::Communicator& kept = subgroups_.emplace_back(*comm_.split(0));
      std::array<Script, 3> scripts{Script(reversed), Script(kept), Script(comm_)};
      for (Script& script : scripts) script.use_stream_of(place());
      for (const bool is_first : {true, false}) {
        for (Script& script : scripts) script.allreduce(1000);
        for (Script& script : scripts) script.synchronize();
        if (is_first) say(fmt::format("summed over {} in generation {}", comm_.world_size(), comm_.generation()));
        if (comm_.generation() == 0 && comm_.rank() == 1) std::getchar();
      }
    });
  }

  rallypoint::Communicator& comm_;
  ncclComm_t own_handle_ = nullptr;
  int device_ = 0;
  CUstream stream_ = nullptr;
  rallypoint::Layout layout_;
  std::deque<DeviceArray<int>> terms_;
  std::optional<rallypoint::Communicator> second_comm_;
  std::unique_ptr<Script> second_;
  std::deque<rallypoint::Communicator> subgroups_;
  std::map<std::string, std::unique_ptr<Script>> subgroup_scripts_;
  std::jthread helper_;
};

/// Buffers are freed after the error is printed, which would block if NCCL had not been aborted by then.
bool run_rank(rallypoint::WorkerSettings settings, const std::vector<std::string>& steps) {
  settings.interrupted = [] {
    if (interrupt_by_error) throw rallypoint::Error(ErrorCode::invalid_argument, "the callback's own error");
    if (CUstream stream = awaited_by_callback) CUDA(cuStreamSynchronize, stream);
    return interrupt_requested.load();
  };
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
  const bool are_apart = !steps.empty() && steps.front().starts_with("jobs=");
  if (!are_apart && (steps.empty() || !steps.front().starts_with("threads="))) return run_rank({}, steps) ? 0 : 1;

  const int world_size = std::stoi(steps.front().substr(steps.front().find('=') + 1));
  steps.erase(steps.begin());
  std::atomic<int> status = 0;
  std::vector<std::thread> threads;
  threads.reserve(world_size);
  for (int rank = 0; rank < world_size; ++rank) {
    threads.emplace_back([&, rank] {
      rallypoint::WorkerSettings settings;
      settings.in_memory_world_size = are_apart ? 1 : world_size;
      settings.in_memory_rank = are_apart ? 0 : rank;
      if (are_apart) settings.in_memory_group = std::to_string(rank);
      if (!run_rank(settings, steps)) status = 1;
    });
  }
  for (std::thread& thread : threads) thread.join();
  return status;
}
