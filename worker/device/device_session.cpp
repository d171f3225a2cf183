#include "worker/device/device_session.hpp"

#include <fmt/format.h>

#include <functional>
#include <utility>

#include "common/base/data_type.hpp"
#include "common/base/hash.hpp"
#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "worker/algorithms/allgatherv_sizes.hpp"
#include "worker/device/nccl_bootstrap.hpp"
#include "worker/device/nccl_calls.hpp"
#include "worker/device/staging.hpp"

namespace rallypoint::detail {
namespace {

/// At this many, claims are compared although the user has not asked to, so that the list stays short.
constexpr std::size_t most_unchecked_calls = 4096;

/// Reduced by `max`, this holds the largest and the smallest of the claims that the ranks have made.
struct ClaimRange {
  explicit ClaimRange(std::uint64_t claim) : largest(claim), negated_smallest(-claim) {}
  [[nodiscard]] bool is_unanimous() const { return largest == -negated_smallest; }

  std::uint64_t largest;
  std::uint64_t negated_smallest;
};

struct ClaimRanges {
  ClaimRange type;
  ClaimRange shape;
};

void check_buffer(const Gpu& gpu, std::span<const std::byte> buffer, ErrorCode code, const Call& call) {
  if (const std::optional<std::string> fault = gpu.find_fault(buffer)) {
    throw Error(code, fmt::format("a buffer of {} {}", describe(call), *fault));
  }
}

std::span<std::byte> device_bytes_of(const Buffer& buffer) {
  return {static_cast<std::byte*>(buffer.data), buffer.count * size_of(buffer.type)};
}

}  // namespace

void DeviceSession::begin_call(const Operation& operation) {
  timeout_ = operation.timeout;
  checkpoint_ = {.checkpoint_version = operation.call.claims.checkpoint_version,
                 .checkpoint_digest = operation.call.claims.checkpoint_digest};
  reclaim();
}

void DeviceSession::reclaim() {
  if (communicator_) communicator_->reclaim();
}

void DeviceSession::end_call() {
  if (has_lent()) communicator_->lend(timeout_);
}

Operation DeviceSession::last_operation() const {
  return {.call = {.claims = checkpoint_}, .timeout = caller_.config.timeout};
}

void DeviceSession::check_stream(const Cuda& where) {
  const Gpu& gpu = open(where.device);
  const Gpu::Current current(gpu);
  gpu.check_stream(where.stream);
}

void DeviceSession::check_buffers(const Operation& operation, const Cuda& where) {
  const Gpu& gpu = open(where.device);
  const Gpu::Current current(gpu);
  check_buffer(gpu, operation.input, ErrorCode::invalid_argument, operation.call);
  check_buffer(gpu, operation.output, ErrorCode::invalid_argument, operation.call);
  gpu.check_stream(where.stream);
}

void DeviceSession::check_list(std::span<const Buffer> buffers, const Cuda& where) {
  const Gpu& gpu = open(where.device);
  const Gpu::Current current(gpu);
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    if (const std::optional<std::string> fault = gpu.find_fault(device_bytes_of(buffers[index]))) {
      reject_argument(fmt::format("buffer {} of the list {}", index, *fault));
    }
  }
  gpu.check_stream(where.stream);
}

void DeviceSession::check_lending(int device) {
  if (!uses_nccl() && caller_.group.size() > 1) {
    reject_argument(
        "device calls are staged through the host here, so there is no NCCL communicator; use the backend "
        "tracker or in-memory-nccl, with device_transport=nccl");
  }
  open(device);
}

void DeviceSession::perform(const Operation& operation, const Cuda& where) {
  const Gpu& gpu = open(where.device);
  const Gpu::Current current(gpu);
  const bool by_nccl = uses_nccl() && nccl_offers(operation.call);
  prepare(gpu, by_nccl);
  enter(gpu, resolve_sizes(operation, gpu, where.stream), by_nccl);
}

void DeviceSession::allreduce_list(const Operation& operation, std::span<const Buffer> buffers, const Cuda& where) {
  DeviceCall group{operation.call, operation.timeout, where.stream};
  group.list.reserve(buffers.size());
  Operation single = operation;
  for (const Buffer& buffer : buffers) {
    single.call.count = buffer.count;
    single.call.type = buffer.type;
    single.output = device_bytes_of(buffer);
    if (uses_nccl() && nccl_offers(single.call)) {
      group.list.push_back({single.output, buffer.type});
      group.call.count += buffer.count;
    } else {
      perform(single, where);
    }
  }
  if (group.list.empty()) return;
  group.call.type = group.list.front().type;
  const Gpu& gpu = open(where.device);
  const Gpu::Current current(gpu);
  prepare(gpu, true);
  enter(gpu, std::move(group), true);
}

void DeviceSession::prepare(const Gpu& gpu, bool by_nccl) {
  if (by_nccl) connect(gpu);
  if (!agreed_) agree_on_path();
}

void DeviceSession::enter(const Gpu& gpu, DeviceCall work, bool by_nccl) {
  work.call.device_history = history_;
  history_ = mix(history_, signature(work.call));
  unsynchronized_ = true;
  CallLog& log = caller_.group.calls();
  const std::uint64_t number = log.enter_on_device(work.call, history_);
  last_call_ = work.call;
  last_call_.number = number;
  if (!by_nccl) {
    perform_staged(caller_, gpu, work);
    log.complete_staged();
    return;
  }
  communicator_->enqueue(std::move(work));
  unchecked_calls_.push_back(last_call_);
  if (unchecked_calls_.size() >= most_unchecked_calls) compare_claims();
}

void DeviceSession::synchronize(const std::string& label, const std::optional<Cuda>& where) {
  std::optional<Gpu::Current> current;
  if (where) current.emplace(open(where->device));
  // Hashes can only show that two ranks differ. This shows the user how.
  const bool names_last_call = label.empty() && last_call_.number != 0;
  host_barrier(CallKind::synchronize, names_last_call ? shortened(fmt::format("after device call {}, {}",
                                                                              last_call_.number, describe(last_call_)),
                                                                  limits::label_bytes)
                                                      : label);
  caller_.group.calls().forget_device_calls();

  const bool watched_by_nccl = where && communicator_ && communicator_->device() == where->device;
  if (communicator_) drain_all_ranks(watched_by_nccl ? std::optional(where->stream) : std::nullopt);
  if (where && !watched_by_nccl) wait_for_stream(caller_, where->stream, timeout_);
  unsynchronized_ = false;
}

void* DeviceSession::lend_communicator(int device) {
  connect(open(device));
  return communicator_->lend(timeout_);
}

Bytes DeviceSession::unique_id(const std::string& label) {
  const NcclLibrary& library = nccl();
  // No id is made before all are here to use it.
  host_barrier(CallKind::device_setup, label);
  const NcclLibrary::UniqueId id =
      share_unique_id(caller_.group, library, "", host_call(CallKind::device_setup, label));
  return {id.bytes.begin(), id.bytes.end()};
}

void DeviceSession::disconnect() {
  if (communicator_) communicator_->finalize(timeout_);
  communicator_.reset();
}

bool DeviceSession::uses_nccl() const {
  const BackendKind kind = caller_.config.backend;
  return !caller_.config.staged && (kind == BackendKind::tracker || kind == BackendKind::in_memory_nccl);
}

const Gpu& DeviceSession::open(int device) { return gpus_.try_emplace(device, device).first->second; }

const NcclLibrary& DeviceSession::nccl() {
  if (!nccl_) {
    check_nccl_environment(caller_.config.log);
    nccl_ = NcclLibrary::load(caller_.config.nccl_path);
    caller_.config.log.info(
        fmt::format("using NCCL {} from {}", describe_nccl_version(nccl_->version), printable(nccl_->path)));
  }
  return *nccl_;
}

Operation DeviceSession::host_call(CallKind kind, std::string label) const {
  return {.call = {.kind = kind, .label = std::move(label), .device_history = history_, .claims = checkpoint_},
          .timeout = timeout_};
}

void DeviceSession::host_barrier(CallKind kind, std::string label) const {
  Operation barrier = host_call(kind, std::move(label));
  caller_.group.perform(barrier);
}

/// The label is compared like any other, so a rank that would go the other way is named.
void DeviceSession::agree_on_path() {
  host_barrier(CallKind::device_setup, uses_nccl() ? "device_transport=nccl" : "device_transport=staged");
  agreed_ = true;
}

void DeviceSession::connect(const Gpu& gpu) {
  if (communicator_ && communicator_->device() == gpu.ordinal()) return;
  const NcclLibrary& library = nccl();
  // A rank that changes its GPU alone gets no further than this, and no id is made before all are here to use it.
  agree_on_path();
  if (communicator_) drain_all_ranks({});
  disconnect();
  const NcclLibrary::UniqueId id =
      share_unique_id(caller_.group, library, gpu_identity(library, gpu), host_call(CallKind::device_setup, "NCCL id"));
  communicator_ = std::make_unique<NcclCommunicator>(caller_, library, gpu);
  communicator_->init(id, timeout_);
}

/// A root's kernel can end before a peer's has begun, and the root must not finalize or abort until that has ended.
/// The comparison is also the barrier at which it learns so.
void DeviceSession::drain_all_ranks(std::optional<void*> stream) {
  communicator_->drain(stream, timeout_);
  compare_claims();
}

/// A collective. Throws `mismatch` on all ranks for the first call whose claims differ.
void DeviceSession::compare_claims() {
  const Operation check = host_call(CallKind::synchronize, "check of the device calls");
  std::vector<ClaimRanges> ranges;
  ranges.reserve(unchecked_calls_.size());
  for (const Call& call : unchecked_calls_)
    ranges.push_back({ClaimRange(call.claims.type), ClaimRange(call.claims.shape)});
  Operation reduction = check;
  reduction.output = std::as_writable_bytes(std::span(ranges));
  reduction.call.kind = CallKind::allreduce;
  reduction.call.count = reduction.output.size() / sizeof(std::uint64_t);
  reduction.call.type = DataType::uint64;
  reduction.call.op = Op::max;
  caller_.group.perform(reduction);

  for (std::size_t index = 0; index < unchecked_calls_.size(); ++index) {
    if (ranges[index].type.is_unanimous() && ranges[index].shape.is_unanimous()) continue;
    // All ranks have found the same call. A host call with its claims fails, and shows what each of them gave.
    const Call& call = unchecked_calls_[index];
    Operation dispute = check;
    dispute.call.label = shortened(fmt::format("device call {}, {}", call.number, describe(call)), limits::label_bytes);
    dispute.call.type = call.type;
    dispute.call.claims = call.claims;
    dispute.call.layout = call.layout;
    caller_.group.perform(dispute);
  }
  unchecked_calls_.clear();
}

/// Finds the sizes that `operation` leaves open, which for an allgatherv takes host collectives.
DeviceCall DeviceSession::resolve_sizes(const Operation& operation, const Gpu& gpu, void* stream) const {
  DeviceCall work{operation.call, operation.timeout, stream, operation.input, operation.output};
  for (const std::size_t count : operation.counts) work.block_sizes.push_back(count * size_of(operation.call.type));
  if (operation.call.kind != CallKind::allgatherv) return work;

  const auto sum = [&](std::span<std::uint64_t> words) {
    Operation step = host_call(CallKind::allreduce, "sizes for an allgatherv");
    step.call.count = words.size();
    step.call.type = DataType::uint64;
    step.call.claims = operation.call.claims;
    step.call.layout = operation.call.layout;
    step.output = std::as_writable_bytes(words);
    caller_.group.perform(step);
  };
  const std::function<void*(std::size_t)> room = [&](std::size_t size) { return allocate(operation, size); };
  Operation survey = operation;
  survey.allocate = &room;
  const Group& self = caller_.group;
  work.output = exchange_sizes(survey, self.rank(), self.size(), sum);
  work.block_sizes = *operation.sizes;
  check_buffer(gpu, work.output, ErrorCode::device, operation.call);
  return work;
}

/// The other ranks have entered the call by now, so an exception from the user's function ends the job.
std::byte* DeviceSession::allocate(const Operation& operation, std::size_t size) const {
  try {
    return static_cast<std::byte*>((*operation.allocate)(size));
  } catch (...) {
    caller_.backend.fail(blame(ErrorCode::aborted, caller_.backend.membership().who(),
                               fmt::format("could not allocate {} bytes on its GPU for an allgatherv", size)));
    throw;
  }
}

}  // namespace rallypoint::detail
