#include "worker/device/nccl_thread.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "worker/device/nccl_bootstrap.hpp"
#include "worker/device/nccl_calls.hpp"
#include "worker/device/polling.hpp"

namespace rallypoint::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_calls_in_flight = 4096;
/// Calls tend to come in bursts, and waking a sleeping thread would cost about as much as a launch.
constexpr Duration time_to_stay_awake = 200us;
constexpr Duration watch_period = 10ms;
/// A peer's death, or a different call of its, often reaches NCCL before the tracker's word, which names the true
/// cause.
constexpr Duration time_for_a_verdict = 1500ms;
constexpr Duration time_to_stall = 250ms;
/// For the tracker to name the missing rank once a host call has timed out.
constexpr Duration time_for_an_inquiry = 2s;

/// Held from the start of a launch until it is on its stream. NCCL can order the kernels of several communicators on a
/// GPU only if their launches do not overlap, and it runs each on a new thread. A launch can wait for a late peer, so
/// this is taken only where NCCL is to order them.
std::mutex& launch_mutex(int gpu) {
  static std::mutex mutex;
  // Never destroyed: a thread that was left behind may outlive the process's statics.
  static auto& by_gpu = *new std::map<int, std::mutex>;
  const std::lock_guard lock(mutex);
  return by_gpu[gpu];
}

bool is_any_group_in_a_host_call(const Worker& worker) {
  const auto is_in_call = [](const std::shared_ptr<Group>& group) { return group->calls().activity().in_call; };
  return is_in_call(worker.groups.whole()) || std::ranges::any_of(worker.groups.subgroups(), is_in_call);
}

}  // namespace

NcclThread::NcclThread(Group& group, NcclLibrary nccl, const Gpu& gpu, std::shared_ptr<const CompletionMonitor> monitor)
    : nccl_(std::move(nccl)), gpu_(gpu), monitor_(std::move(monitor)), group_(&group) {
  clock_.will_look_within(watch_period);
}

void NcclThread::with_group(const auto& use) {
  const std::lock_guard lock(group_mutex_);
  if (group_ != nullptr) use(*group_);
}

void NcclThread::poll_until(const auto& done) {
  for (PollBackoff backoff; !done(); backoff.pause()) {
    throw_if_stopped();
    note_progress();
  }
}

void NcclThread::run() noexcept {
  std::optional<Gpu::Current> current;
  const auto report = [&](const Error& error) { with_group([&](Group& group) { report_device_error(group, error); }); };
  try {
    ignore_graph_captures();
    current.emplace(gpu_);
    while (true) {
      next_task()(*this);
      busy_ = false;
    }
  } catch (const Stopped&) {  // The cause is known elsewhere.
  } catch (const Error& error) {
    report(error);
  } catch (const std::exception& error) {
    report(Error(ErrorCode::system, error.what()));
  }
  if (comm_ != nullptr) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return !is_lent() || stopping_; });
    lock.unlock();
    // Destroy would free nothing after an error, and would leave a group open that swallows the abort.
    nccl_.abort(comm_);
  }
  current.reset();
  ended_ = true;
}

void NcclThread::start(Task task) {
  {
    const std::lock_guard lock(mutex_);
    task_ = std::move(task);
    busy_ = true;
  }
  wake_.notify_one();
}

void NcclThread::stop() {
  // A task that lends may still be on its way, if its caller has given up on it.
  do {
    reclaim();
  } while (!stop_unless_lent_elsewhere());
}

bool NcclThread::stop_unless_lent_elsewhere() {
  {
    const std::scoped_lock lock(mutex_, group_mutex_);
    if (is_lent() && borrower_ != std::this_thread::get_id()) return false;
    if (!stopping_.exchange(true)) stopped_at_ = std::chrono::steady_clock::now();
    group_ = nullptr;
  }
  wake_.notify_one();
  return true;
}

Duration NcclThread::time_left_to_abort() {
  const std::lock_guard lock(mutex_);
  return time_to_abort - (std::chrono::steady_clock::now() - stopped_at_);
}

void NcclThread::lend(std::thread::id borrower) {
  const std::lock_guard lock(mutex_);
  if (stopping_) throw Stopped{};
  borrower_ = borrower;
}

void NcclThread::reclaim() {
  {
    const std::lock_guard lock(mutex_);
    borrower_ = std::thread::id();
  }
  wake_.notify_one();
}

NcclThread::Task NcclThread::next_task() {
  for (PollBackoff backoff; !busy_ && backoff.waited() < time_to_stay_awake;) backoff.pause();
  while (true) {
    throw_if_stopped();
    if (std::unique_lock lock(mutex_); wake_.wait_for(lock, watch_period, [&] { return busy_ || stopping_; })) {
      if (stopping_) throw Stopped{};
      return std::move(task_);
    }
    watch_calls();
  }
}

void NcclThread::throw_if_stopped() {
  bool failed = false;
  with_group([&](const Group& group) { failed = group.worker().failure().has_value(); });
  if (failed || stopping_) throw Stopped{};
}

NcclLibrary::Result NcclThread::state() {
  NcclLibrary::Result state = NcclLibrary::success;
  const NcclLibrary::Result result = nccl_.get_state(comm_, &state);
  return result == NcclLibrary::success ? state : result;
}

void NcclThread::settle(NcclLibrary::Result result, std::string_view action) {
  if (result == NcclLibrary::in_progress) poll_until([&] { return (result = state()) != NcclLibrary::in_progress; });
  if (result != NcclLibrary::success) throw_nccl_error(result, action);
}

void NcclThread::throw_nccl_error(NcclLibrary::Result result, std::string_view action) {
  const std::string cause = nccl_.explain(result, action);
  for (PollBackoff backoff; backoff.waited() < time_for_a_verdict; backoff.pause()) {
    with_group([](Group& group) { group.set_device_stalled(true); });
    throw_if_stopped();
  }
  throw Error(ErrorCode::device, cause + "; run with NCCL_DEBUG=WARN for NCCL's own account");
}

void NcclThread::init(const NcclLibrary::UniqueId& id, int rank, int world_size) {
  NcclLibrary::Config config;
  const NcclLibrary::Result result = nccl_.init(&comm_, world_size, id, rank, &config);
  // Some releases answer "success" for an init that has only begun.
  settle(result == NcclLibrary::success ? NcclLibrary::in_progress : result, "initialise");
  // By now NCCL has copied its configuration files into the environment.
  orders_launches_ = nccl_orders_launches();
}

void NcclThread::enqueue(const DeviceCall& work) {
  poll_until([&] {
    // A steady flow of calls leaves no idle time in which to watch.
    watch_calls();
    return in_flight_.size() < most_calls_in_flight;
  });
  if (in_flight_.empty()) oldest_since_ = clock_.now();
  in_flight_.push_back({work.call, work.timeout});
  std::unique_lock launching(launch_mutex(gpu_.ordinal()), std::defer_lock);
  if (orders_launches_) poll_until([&] { return launching.try_lock(); });
  settle(launch(nccl_, comm_, work), "launch a call");
}

void NcclThread::check_state() {
  settle(state(), "complete a call");
  note_progress();
}

void NcclThread::watch_users_calls(Duration timeout) {
  check_state();
  users_calls_ = Wait{clock_.now(), timeout};
}

void NcclThread::confirm_drained() {
  users_calls_.reset();
  check_state();
}

void NcclThread::watch_calls() {
  if (in_flight_.empty() && !users_calls_) return;
  if (!is_lent()) settle(state(), "complete a call");
  note_progress();
  if (!in_flight_.empty()) check_deadline();
  if (users_calls_ && clock_.now() - users_calls_->since >= users_calls_->timeout) {
    throw Error(ErrorCode::timeout,
                fmt::format("waited {} for its stream, with the program's own NCCL calls, to complete on GPU {}; check "
                            "that all ranks make the same calls, and what precedes them, or raise timeout",
                            describe(users_calls_->timeout), gpu_.ordinal()));
  }
}

void NcclThread::note_progress() {
  const std::uint64_t newly_completed = monitor_->completed() - completed_;
  completed_ += newly_completed;
  in_flight_.erase(in_flight_.begin(), in_flight_.begin() + static_cast<std::ptrdiff_t>(newly_completed));
  const Instant now = clock_.now();
  if (newly_completed != 0) oldest_since_ = now;
  const bool was_stalled = std::exchange(is_stalled_, !in_flight_.empty() && now - oldest_since_ >= time_to_stall);
  if (newly_completed == 0 && !was_stalled && !is_stalled_) return;
  with_group([&](Group& group) {
    group.calls().complete_on_device(newly_completed);
    // The ranks' calls may differ, which only whoever hears from all of them can see.
    if (was_stalled || is_stalled_) group.set_device_stalled(is_stalled_);
  });
}

void NcclThread::check_deadline() {
  const InFlight& oldest = in_flight_.front();
  const Duration waited = clock_.now() - oldest_since_;
  if (waited < oldest.timeout) return;
  // A host call has a deadline too, and when that passes the tracker can say which rank is missing. But its
  // thread also runs the user's callbacks, which can block in CUDA, so it is not waited for without end.
  bool in_host_call = false;
  with_group([&](Group& group) { in_host_call = is_any_group_in_a_host_call(group.worker()); });
  if (in_host_call && waited < 2 * oldest.timeout + time_for_an_inquiry) return;
  throw Error(ErrorCode::timeout,
              fmt::format("waited {} for {} to complete on GPU {}; look in the status for a rank that has enqueued "
                          "fewer device calls, check what precedes the call on each stream, or raise timeout",
                          describe(oldest.timeout), describe(oldest.call), gpu_.ordinal()));
}

void NcclThread::finalize() {
  NcclLibrary::Result result = nccl_.finalize(comm_);
  if (result == NcclLibrary::success || result == NcclLibrary::in_progress) {
    poll_until([&] { return (result = state()) != NcclLibrary::in_progress; });
  }
  // Every result is complete by now, so an error here harms nobody, and abort can clean up.
  if (result == NcclLibrary::success) nccl_.destroy(std::exchange(comm_, nullptr));
  throw Stopped{};
}

}  // namespace rallypoint::detail
