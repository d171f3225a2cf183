#include "worker/device/nccl_communicator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/base/threads.hpp"
#include "worker/device/job_communicators.hpp"

namespace rallypoint::detail {
namespace {

constexpr Duration time_to_abort = NcclThread::time_to_abort;
constexpr Duration time_to_finalize = std::chrono::seconds(5);

constexpr std::string_view network_remedies =
    "NCCL picks its own interface and ports, so set NCCL_SOCKET_IFNAME to an interface that all ranks share, let the "
    "ports of net.ipv4.ip_local_port_range through the firewall, or set device_transport=staged";

}  // namespace

NcclCommunicator::NcclCommunicator(const DeviceCaller& caller, const NcclLibrary& nccl, const Gpu& gpu)
    : caller_(caller),
      gpu_(gpu),
      monitor_(std::make_shared<CompletionMonitor>(gpu)),
      nccl_thread_(std::make_shared<NcclThread>(caller.group, nccl, gpu, monitor_)),
      monitor_runner_(start_thread([monitor = monitor_] { monitor->run(); })) {
  try {
    job_communicators::add(caller.group.worker(), nccl_thread_);
    nccl_runner_ = start_thread([nccl_thread = nccl_thread_] { nccl_thread->run(); });
  } catch (...) {
    job_communicators::remove(*nccl_thread_);
    monitor_->stop();
    monitor_runner_.join();
    throw;
  }
}

NcclCommunicator::~NcclCommunicator() {
  nccl_thread_->stop();
  monitor_->stop();
  job_communicators::remove(*nccl_thread_);
  if (holds_within(nccl_thread_->time_left_to_abort(), [&] { return nccl_thread_->ended(); }) &&
      holds_within(time_to_abort, [&] { return monitor_->ended(); })) {
    nccl_runner_.join();
    monitor_runner_.join();
    return;
  }
  nccl_runner_.detach();
  monitor_runner_.detach();
  if (nccl_thread_->ended()) {
    caller_.config.log.warning(fmt::format(
        "NCCL has ended on GPU {}, but CUDA still holds up the use of events after {}; look for another kernel that "
        "does not end",
        device(), describe(time_to_abort)));
    return;
  }
  caller_.config.log.warning(
      fmt::format("NCCL has not aborted on GPU {} after {}, and is left to it; until it has, CUDA calls may block",
                  device(), describe(time_to_abort)));
}

bool NcclCommunicator::complete(NcclThread::Task task, Duration timeout) {
  nccl_thread_->start(std::move(task));
  return poll_until(caller_, timeout, [&] { return !nccl_thread_->busy(); });
}

void NcclCommunicator::init(const NcclLibrary::UniqueId& id, Duration timeout) {
  const Group& self = caller_.group;
  const auto task = [id, rank = self.rank(), size = self.size()](NcclThread& thread) { thread.init(id, rank, size); };
  if (complete(task, timeout)) return;
  throw Error(ErrorCode::timeout, fmt::format("waited {} for NCCL to initialise, though every rank had its id; {}",
                                              describe(timeout), network_remedies));
}

void NcclCommunicator::enqueue(DeviceCall work) {
  void* const users_stream = std::exchange(work.stream, monitor_->stream_for_launch(work.stream));
  const auto shared = std::make_shared<const DeviceCall>(std::move(work));
  // Until NCCL has launched the call, a mark would come before it on the stream.
  if (complete([shared](NcclThread& nccl_thread) { nccl_thread.enqueue(*shared); }, shared->timeout)) {
    return monitor_->record_launch(users_stream);
  }
  throw Error(ErrorCode::timeout,
              fmt::format("waited {} for NCCL to launch {}, which may need a connection to every rank; check that all "
                          "ranks make this call, and start the calls of all their communicators in one order. {}",
                          describe(shared->timeout), describe(shared->call), network_remedies));
}

void NcclCommunicator::drain(std::optional<void*> stream, Duration timeout) {
  const auto watch_users_calls = [timeout](NcclThread& nccl_thread) { nccl_thread.watch_users_calls(timeout); };
  const auto confirm = [](NcclThread& nccl_thread) { nccl_thread.confirm_drained(); };
  const auto wait_for_streams = [&] {
    const Gpu::Current current(gpu_);
    std::optional<CudaEvent> end;
    if (stream) end.emplace().place(*stream);
    return poll_until(caller_, timeout, [&] { return monitor_->catch_up() && (!end || end->reached()); });
  };
  // The user's own calls must be on the stream before its end is marked. NCCL is asked last as well, since kernels that
  // gave up on an error complete too.
  if ((!was_lent_ || complete(watch_users_calls, timeout)) && wait_for_streams() && complete(confirm, timeout)) return;
  throw Error(ErrorCode::timeout,
              fmt::format("waited {} for device calls that every rank has enqueued to complete on GPU {}; check what "
                          "precedes them on each rank's stream, that all ranks start the calls of their communicators "
                          "in one order, and NCCL's network, or raise timeout",
                          describe(timeout), device()));
}

void* NcclCommunicator::lend(Duration timeout) {
  was_lent_ = true;
  const auto task = [borrower = std::this_thread::get_id()](NcclThread& thread) { thread.lend(borrower); };
  if (complete(task, timeout)) return nccl_thread_->handle();
  throw Error(ErrorCode::timeout,
              fmt::format("waited {} for NCCL to answer; run with NCCL_DEBUG=WARN", describe(timeout)));
}

void NcclCommunicator::reclaim() {
  if (was_lent_) nccl_thread_->reclaim();
}

void NcclCommunicator::finalize(Duration timeout) {
  if (!nccl_thread_->may_finalize) return;
  nccl_thread_->start(&NcclThread::finalize);
  const Duration limit = std::min(timeout, time_to_finalize);
  if (holds_within(limit, [&] { return nccl_thread_->ended(); })) return;
  const Worker& job = caller_.group.worker();
  if (job.groups.whole()->state == Group::State::left) job_communicators::give_up_finalizing(job);
  caller_.config.log.warning(
      fmt::format("NCCL has not finalized after {}, and is aborted; all results were complete", describe(limit)));
}

}  // namespace rallypoint::detail
