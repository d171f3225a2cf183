#include "tests/device/stand_in/communicator.hpp"

#include <array>
#include <cstdlib>
#include <thread>
#include <utility>

namespace stand_in {
namespace {

std::array<std::atomic<int>, most_gpus> launches_on_gpu;

struct Kernel {
  Stream* stream = nullptr;
  std::uint64_t position = 0;
};
/// Used only where launches are ordered, and so do not race.
std::array<Kernel, most_gpus> newest_kernels;

bool orders_launches() {
  const char* ordered = secure_getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  return ordered != nullptr && *ordered == '1';
}

}  // namespace

/// One thread's stay inside the communicator.
class Communicator::Visit {
 public:
  explicit Visit(Communicator& communicator) : visited_(communicator.visited_) {
    require(!visited_.exchange(true), "no two threads are inside one communicator");
    require(!communicator.has_ended(), "a handle is not used after destroy or abort");
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { visited_ = false; }

 private:
  std::atomic<bool>& visited_;
};

Communicator::Communicator(const ncclUniqueId& id, const Hello& hello)
    : id_(id), hello_(hello), link_(id, hello, Route::data) {}

void Communicator::require_ready() const {
  require(phase_ != Phase::failed, "only abort follows an error");
  require(phase_ != Phase::finalized, "only destroy follows finalize");
  require(phase_ == Phase::ready, "only polling and abort are legal while in progress");
}

void Communicator::add(Operation operation, CUstream stream) {
  const Visit visit(*this);
  require_ready();
  operation.rank = hello_.rank;
  operation.world_size = hello_.world_size;
  operation.check(device_);
  require(stream != CU_STREAM_PER_THREAD, "a stream means the same on the thread that launches onto it");
  Stream& target = Stream::find(stream);
  require(target.context == device_, "a stream is of the communicator's context");
  if (operation.header.count == 0) return;
  ++target.launches_in_progress;
  queued_.emplace_back(operation, &target);
}

ncclResult_t Communicator::launch() {
  const Visit visit(*this);
  phase_ = Phase::connecting;
  advance();
  if (phase_ == Phase::failed) return error_;
  return phase_ == Phase::ready ? ncclSuccess : ncclInProgress;
}

ncclResult_t Communicator::poll() {
  const Visit visit(*this);
  advance();
  if (phase_ == Phase::failed) return error_;
  return phase_ == Phase::ready || phase_ == Phase::finalized ? ncclSuccess : ncclInProgress;
}

void Communicator::advance() {
  if (phase_ == Phase::initialising) {
    await_hub(Phase::ready, has_fault("init_stalls"));
  } else if (phase_ == Phase::finalizing) {
    await_hub(Phase::finalized, has_fault("finalize_stalls"));
  } else if (phase_ == Phase::connecting && connect()) {
    begin_launch();
  }
  if (phase_ == Phase::launching && may_launch()) {
    put_on_streams();
    --launches_on_gpu.at(device_);
    phase_ = Phase::ready;
  }
  if (error_ != ncclSuccess) phase_ = Phase::failed;
}

void Communicator::await_hub(Phase next, bool stalls) {
  if (stalls || !link_.has_answer()) return;
  if (has_fault("init_fails_late")) {
    error_ = ncclSystemError;
  } else if (link_.receive()) {
    phase_ = next;
  } else {
    error_ = ncclRemoteError;
  }
}

/// The first launch of each algorithm waits for every rank to make one too.
bool Communicator::connect() {
  for (const auto& [operation, stream] : queued_) {
    auto [connection, is_new] = connections_.try_emplace(operation.route());
    std::optional<HubLink>& link = connection->second;
    if (is_new) link.emplace(id_, hello_, operation.route());
    if (!link) continue;
    if (!link->has_answer()) return false;
    if (!link->receive()) error_ = ncclRemoteError;
    link.reset();
  }
  return error_ == ncclSuccess;
}

void Communicator::begin_launch() {
  const bool is_alone = ++launches_on_gpu.at(device_) == 1;
  require(is_alone || !orders_launches(), "launches that NCCL is to order on a GPU do not race");
  phase_ = Phase::launching;
}

/// NCCL launches on a thread of its own, which the driver can hold up.
bool Communicator::may_launch() {
  return !has_fault("launch_stalls") && random_below(3) == 0 &&
         std::unique_lock(driver_lock(device_), std::try_to_lock).owns_lock();
}

void Communicator::put_on_streams() {
  for (const auto& [operation, stream] : std::exchange(queued_, {})) {
    operation.check(device_);
    const Kernel before = orders_launches() ? newest_kernels.at(device_) : Kernel{};
    const std::uint64_t position = stream->add([this, operation, before, turn = launched_++] {
      if (before.stream != nullptr) before.stream->wait(before.position);
      execute(operation, turn);
      const std::lock_guard lock(mutex_);
      ++executed_;
      changed_.notify_all();
    });
    if (orders_launches()) newest_kernels.at(device_) = {stream, position};
    --stream->launches_in_progress;
  }
}

void Communicator::execute(const Operation& operation, std::uint64_t turn) {
  {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return executed_ == turn || aborted_; });
  }
  const Bytes message = operation.begin();
  if (has_fault("remote_error")) error_ = ncclRemoteError;
  if (has_fault("unknown_result")) error_ = static_cast<ncclResult_t>(ncclNumResults + 1);
  if (has_fault("stall") || error_ != ncclSuccess) return stall_until_aborted();
  link_.send(message);
  const std::optional<std::vector<Bytes>> messages = link_.receive();
  if (!messages) {
    error_ = ncclRemoteError;
    stall_until_aborted();
  } else if (operation.matches(*messages)) {
    operation.complete(*messages);
  } else if (has_fault("mismatch_hangs") || has_fault("mismatch_fails")) {
    if (has_fault("mismatch_fails")) error_ = ncclInvalidUsage;
    stall_until_aborted();
  } else {
    require(has_fault("mismatch_corrupts"), "operation, order, count, type and root match across ranks");
  }
}

void Communicator::stall_until_aborted() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return aborted_; });
}

ncclResult_t Communicator::finalize() {
  const Visit visit(*this);
  require_ready();
  {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return executed_ == launched_; });
  }
  link_.send({});
  phase_ = Phase::finalizing;
  return ncclInProgress;
}

void Communicator::destroy() {
  const Visit visit(*this);
  require(phase_ == Phase::finalized, "destroy follows a completed finalize");
  phase_ = Phase::ended;
  link_.cut();
}

void Communicator::abort() {
  const Visit visit(*this);
  if (phase_ == Phase::launching) --launches_on_gpu.at(device_);
  phase_ = Phase::ended;
  for (const auto& [operation, stream] : queued_) --stream->launches_in_progress;
  if (has_fault("abort_stalls")) stall_until_aborted();
  if (has_fault("abort_is_slow")) std::this_thread::sleep_for(std::chrono::milliseconds(500));
  link_.cut();
  const std::lock_guard lock(mutex_);
  aborted_ = true;
  changed_.notify_all();
}

}  // namespace stand_in
