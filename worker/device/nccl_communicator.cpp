#include "worker/device/nccl_communicator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace rallypoint {
namespace {

constexpr Duration time_to_abort = std::chrono::seconds(2);
constexpr Duration time_to_finalize = std::chrono::seconds(5);

constexpr std::string_view network_remedies =
    "NCCL picks its own interface and ports, so set NCCL_SOCKET_IFNAME to an interface that all ranks share, let the "
    "ports of net.ipv4.ip_local_port_range through the firewall, or set device_transport=staged";

bool holds_within(Duration limit, const auto& condition) {
  for (Patience patience; !condition() && patience.waited() < limit;) patience.pause();
  return condition();
}

}  // namespace

NcclCommunicator::NcclCommunicator(const Caller& caller, const NcclLibrary& nccl, const Gpu& gpu)
    : caller_(caller),
      gpu_(gpu),
      watch_(std::make_shared<CompletionWatch>(gpu)),
      owner_(std::make_shared<NcclOwner>(caller.backend, nccl, gpu, watch_)),
      watch_thread_([watch = watch_] { watch->run(); }) {
  try {
    owner_thread_ = std::thread([owner = owner_] { owner->run(); });
  } catch (...) {
    watch_->stop();
    watch_thread_.join();
    throw;
  }
}

NcclCommunicator::~NcclCommunicator() {
  owner_->stop();
  watch_->stop();
  if (holds_within(time_to_abort, [&] { return owner_->ended() && watch_->ended(); })) {
    owner_thread_.join();
    watch_thread_.join();
    return;
  }
  owner_thread_.detach();
  watch_thread_.detach();
  if (owner_->ended()) {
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

bool NcclCommunicator::complete(NcclOwner::Task task, Duration timeout) {
  owner_->start(std::move(task));
  return caller_.wait(timeout, [&] { return !owner_->busy(); });
}

void NcclCommunicator::init(const NcclLibrary::UniqueId& id, Duration timeout) {
  const Membership& self = caller_.backend.membership();
  if (complete([id, rank = self.rank, size = self.world_size](NcclOwner& owner) { owner.init(id, rank, size); },
               timeout)) {
    return;
  }
  throw Error(ErrorCode::timeout, fmt::format("waited {} for NCCL to initialise, though every rank had its id; {}",
                                              describe(timeout), network_remedies));
}

void NcclCommunicator::enqueue(DeviceCall work) {
  void* const users_stream = std::exchange(work.stream, watch_->stream_for_launch(work.stream));
  const auto shared = std::make_shared<const DeviceCall>(std::move(work));
  // Until NCCL has launched the call, a mark would come before it on the stream.
  if (complete([shared](NcclOwner& owner) { owner.enqueue(*shared); }, shared->timeout)) {
    return watch_->mark_launch(users_stream);
  }
  throw Error(ErrorCode::timeout,
              fmt::format("waited {} for NCCL to launch {}, which may need a connection to every rank; check that all "
                          "ranks make this call, and start the calls of all their communicators in one order. {}",
                          describe(shared->timeout), describe(shared->call), network_remedies));
}

void NcclCommunicator::drain(std::optional<void*> stream, Duration timeout) {
  const auto watch_users_calls = [timeout](NcclOwner& owner) { owner.watch_users_calls(timeout); };
  const auto confirm = [](NcclOwner& owner) { owner.confirm_drained(); };
  const auto wait_for_streams = [&] {
    const Gpu::Current current(gpu_);
    std::optional<StreamMark> end;
    if (stream) end.emplace().place(*stream);
    return caller_.wait(timeout, [&] { return watch_->catch_up() && (!end || end->reached()); });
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
  if (complete([](NcclOwner& owner) { owner.lend(); }, timeout)) return owner_->handle();
  throw Error(ErrorCode::timeout,
              fmt::format("waited {} for NCCL to answer; run with NCCL_DEBUG=WARN", describe(timeout)));
}

void NcclCommunicator::reclaim() {
  if (was_lent_) owner_->reclaim();
}

void NcclCommunicator::finalize(Duration timeout) {
  owner_->start([](NcclOwner& owner) { owner.finalize(); });
  const Duration limit = std::min(timeout, time_to_finalize);
  if (holds_within(limit, [&] { return owner_->ended(); })) return;
  caller_.config.log.warning(
      fmt::format("NCCL has not finalized after {}, and is aborted; all results were complete", describe(limit)));
}

}  // namespace rallypoint
