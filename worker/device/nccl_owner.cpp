#include "worker/device/nccl_owner.hpp"

#include <fmt/core.h>

#include <utility>

#include "worker/device/cuda_driver.hpp"
#include "worker/device/nccl_calls.hpp"
#include "worker/device/patience.hpp"

namespace rallypoint {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_calls_in_flight = 4096;
/// Calls tend to come in bursts, and waking a sleeping thread would cost about as much as a launch.
constexpr Duration time_to_stay_awake = 200us;
constexpr Duration watch_period = 10ms;
/// A peer's death often reaches NCCL a moment before the tracker's word of it, which names the right rank.
constexpr Duration time_for_a_verdict = 500ms;

}  // namespace

NcclOwner::NcclOwner(Backend& backend, NcclLibrary nccl, const Gpu& gpu)
    : nccl_(std::move(nccl)), gpu_(gpu), backend_(&backend) {
  clock_.will_look_within(watch_period);
}

template <class Use>
void NcclOwner::with_backend(const Use& use) {
  const std::lock_guard lock(backend_mutex_);
  if (backend_ != nullptr) use(*backend_);
}

template <class Done>
void NcclOwner::poll_until(const Done& done) {
  for (Patience patience; !done(); patience.pause()) throw_if_stopped();
}

void NcclOwner::run() noexcept {
  std::optional<Gpu::Current> current;
  const auto report = [&](const Error& error) {
    with_backend([&](Backend& backend) { report_device_error(backend, error); });
  };
  try {
    // In the default mode, querying an event here would spoil a graph that another thread is capturing.
    int mode = CudaDriver::relaxed_capture;
    cuda_driver().check(cuda_driver().exchange_capture_mode(&mode), "set a thread's capture mode");
    current.emplace(gpu_);
    serve();
  } catch (const Stopped&) {  // The cause is known elsewhere.
  } catch (const Error& error) {
    report(error);
  } catch (const std::exception& error) {
    report(Error(ErrorCode::system, error.what()));
  }
  if (comm_ != nullptr) {
    if (std::unique_lock lock(mutex_); lent_) wake_.wait(lock, [&] { return stopping_.load(); });
    // Destroy would free nothing after an error, and would leave a group open that swallows the abort.
    nccl_.abort(comm_);
  }
  in_flight_.clear();
  spare_marks_.clear();
  current.reset();
  ended_ = true;
}

void NcclOwner::start(Task task) {
  {
    const std::lock_guard lock(mutex_);
    task_ = std::move(task);
    busy_ = true;
  }
  wake_.notify_one();
}

void NcclOwner::stop() {
  {
    const std::scoped_lock lock(mutex_, backend_mutex_);
    stopping_ = true;
    backend_ = nullptr;
  }
  wake_.notify_one();
}

void NcclOwner::serve() {
  while (true) {
    next_task()(*this);
    busy_ = false;
  }
}

NcclOwner::Task NcclOwner::next_task() {
  for (Patience patience; !busy_ && patience.waited() < time_to_stay_awake;) patience.pause();
  while (true) {
    throw_if_stopped();
    if (std::unique_lock lock(mutex_); wake_.wait_for(lock, watch_period, [&] { return busy_ || stopping_; })) {
      if (stopping_) throw Stopped{};
      return std::move(task_);
    }
    watch_calls(!lent_);
  }
}

void NcclOwner::throw_if_stopped() {
  bool failed = false;
  with_backend([&](const Backend& backend) { failed = backend.failure().has_value(); });
  if (failed || stopping_) throw Stopped{};
}

NcclLibrary::Result NcclOwner::state() {
  NcclLibrary::Result state = NcclLibrary::success;
  const NcclLibrary::Result result = nccl_.get_state(comm_, &state);
  return result == NcclLibrary::success ? state : result;
}

void NcclOwner::settle(NcclLibrary::Result result, std::string_view action) {
  if (result == NcclLibrary::in_progress) poll_until([&] { return (result = state()) != NcclLibrary::in_progress; });
  if (result != NcclLibrary::success) throw_nccl_error(result, action);
}

void NcclOwner::throw_nccl_error(NcclLibrary::Result result, std::string_view action) {
  const std::string cause = nccl_.explain(result, action);
  for (Patience patience; patience.waited() < time_for_a_verdict; patience.pause()) throw_if_stopped();
  throw Error(ErrorCode::device, cause + "; run with NCCL_DEBUG=WARN for NCCL's own account");
}

void NcclOwner::init(const NcclLibrary::UniqueId& id, int rank, int world_size) {
  NcclLibrary::Config config;
  const NcclLibrary::Result result = nccl_.init(&comm_, world_size, id, rank, &config);
  // Some releases answer "success" for an init that has only begun.
  settle(result == NcclLibrary::success ? NcclLibrary::in_progress : result, "initialise");
}

void NcclOwner::enqueue(const DeviceCall& work) {
  if (in_flight_.size() >= most_calls_in_flight) {
    poll_until([&] {
      watch_calls(true);
      return in_flight_.size() < most_calls_in_flight;
    });
  }
  // Until NCCL has settled, the call is not on the stream, and a mark would come before it.
  settle(launch(nccl_, comm_, work), "launch a call");
  if (spare_marks_.empty()) spare_marks_.emplace_back();
  spare_marks_.back().place(work.stream);
  if (in_flight_.empty()) oldest_since_ = clock_.now();
  in_flight_.push_back({work.call, work.timeout, std::move(spare_marks_.back())});
  spare_marks_.pop_back();
  // A steady flow of calls leaves no idle time in which to watch.
  if (in_flight_.size() % 16 == 0) watch_calls(true);
}

void NcclOwner::drain(std::optional<void*> stream) {
  const auto settle_state = [&] { settle(state(), "complete a call"); };
  settle_state();
  std::optional<StreamMark> end;
  if (stream) end.emplace().place(*stream);
  poll_until([&] {
    watch_calls(false);
    const bool done = in_flight_.empty() && (!end || end->reached());
    // Asked last, since kernels that gave up on an error complete too.
    settle_state();
    return done;
  });
}

void NcclOwner::watch_calls(bool may_enter_nccl) {
  if (in_flight_.empty()) return;
  if (may_enter_nccl) settle(state(), "complete a call");
  while (!in_flight_.empty() && in_flight_.front().end.reached()) {
    spare_marks_.push_back(std::move(in_flight_.front().end));
    in_flight_.pop_front();
    oldest_since_ = clock_.now();
    with_backend([](Backend& backend) { backend.calls().complete_on_device(); });
  }
  if (!in_flight_.empty()) check_deadline();
}

void NcclOwner::check_deadline() {
  const InFlight& oldest = in_flight_.front();
  if (clock_.now() - oldest_since_ < oldest.timeout) return;
  // A host call has a deadline too, and when that passes the tracker can say which rank is missing.
  bool in_host_call = false;
  with_backend([&](Backend& backend) { in_host_call = backend.calls().activity().in_call; });
  if (in_host_call) return;
  throw Error(ErrorCode::timeout,
              fmt::format("waited {} for {} to complete on GPU {}; look in the status for a rank that has enqueued "
                          "fewer device calls, check what precedes the call on each stream, or raise timeout",
                          describe(oldest.timeout), describe(oldest.call), gpu_.ordinal()));
}

void NcclOwner::finalize() {
  lent_ = false;
  NcclLibrary::Result result = nccl_.finalize(comm_);
  if (result == NcclLibrary::success || result == NcclLibrary::in_progress) {
    poll_until([&] { return (result = state()) != NcclLibrary::in_progress; });
  }
  // Every result is complete by now, so an error here harms nobody, and abort can clean up.
  if (result == NcclLibrary::success) nccl_.destroy(std::exchange(comm_, nullptr));
  throw Stopped{};
}

}  // namespace rallypoint
