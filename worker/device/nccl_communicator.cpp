#include "worker/device/nccl_communicator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace rallypoint {
namespace {

constexpr Duration time_to_abort = std::chrono::seconds(2);
constexpr Duration time_to_finalize = std::chrono::seconds(5);

constexpr std::string_view network_remedies =
    "NCCL picks its own interface and ports, so set NCCL_SOCKET_IFNAME to an interface that all ranks share, let the "
    "ports of net.ipv4.ip_local_port_range through the firewall, or set device_transport=staged";

}  // namespace

NcclCommunicator::NcclCommunicator(const Caller& caller, const NcclLibrary& nccl, const Gpu& gpu)
    : caller_(caller),
      device_(gpu.ordinal()),
      owner_(std::make_shared<NcclOwner>(caller.backend, nccl, gpu)),
      thread_([owner = owner_] { owner->run(); }) {}

NcclCommunicator::~NcclCommunicator() {
  owner_->stop();
  if (ends_within(time_to_abort)) {
    thread_.join();
    return;
  }
  thread_.detach();
  caller_.config.log.warning(
      fmt::format("NCCL has not aborted on GPU {} after {}, and is left to it; until it has, CUDA calls may block",
                  device_, describe(time_to_abort)));
}

bool NcclCommunicator::ends_within(Duration limit) const {
  for (Patience patience; !owner_->ended() && patience.waited() < limit;) patience.pause();
  return owner_->ended();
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
  const Call call = work.call;
  const Duration timeout = work.timeout;
  if (complete([work = std::move(work)](NcclOwner& owner) { owner.enqueue(work); }, timeout)) return;
  throw Error(ErrorCode::timeout,
              fmt::format("waited {} for NCCL to launch {}, which may need a connection to every rank; check that all "
                          "ranks make this call. {}",
                          describe(timeout), describe(call), network_remedies));
}

void NcclCommunicator::drain(std::optional<void*> stream, Duration timeout) {
  if (complete([stream](NcclOwner& owner) { owner.drain(stream); }, timeout)) return;
  throw Error(ErrorCode::timeout,
              fmt::format("waited {} for device calls that every rank has enqueued to complete on GPU {}; check what "
                          "precedes them on each rank's stream, and NCCL's network, or raise timeout",
                          describe(timeout), device_));
}

void* NcclCommunicator::lend(Duration timeout) {
  if (complete([](NcclOwner& owner) { owner.lend(); }, timeout)) return owner_->handle();
  throw Error(ErrorCode::timeout,
              fmt::format("waited {} for NCCL to answer; run with NCCL_DEBUG=WARN", describe(timeout)));
}

void NcclCommunicator::finalize(Duration timeout) {
  owner_->start([](NcclOwner& owner) { owner.finalize(); });
  const Duration limit = std::min(timeout, time_to_finalize);
  if (ends_within(limit)) return;
  caller_.config.log.warning(
      fmt::format("NCCL has not finalized after {}, and is aborted; all results were complete", describe(limit)));
}

}  // namespace rallypoint
