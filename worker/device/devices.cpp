#include "worker/device/devices.hpp"

#include <fmt/core.h>

#include <array>
#include <map>
#include <numeric>

#include "common/base/data_type.hpp"
#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "worker/device/cuda_driver.hpp"
#include "worker/device/nccl_calls.hpp"
#include "worker/device/nccl_communicator.hpp"
#include "worker/device/nccl_loader.hpp"
#include "worker/device/nccl_meeting.hpp"
#include "worker/device/staging.hpp"

namespace rallypoint {
namespace {

void check_buffer(const Gpu& gpu, std::span<const std::byte> buffer, ErrorCode code, const Call& call) {
  if (const std::optional<std::string> fault = gpu.find_fault(buffer)) {
    throw Error(code, fmt::format("a buffer of {} {}", describe(call), *fault));
  }
}

}  // namespace

/// What lasts for one generation.
class Devices::Session {
 public:
  Session(const Caller& caller, const std::uint64_t& history) : caller_(caller), history_(history) {}

  void check(const Request& request, const Cuda& where) {
    const Gpu& gpu = open(where.device);
    const Gpu::Current current(gpu);
    check_stream(where.stream);
    check_buffer(gpu, request.input, ErrorCode::invalid_argument, request.call);
    check_buffer(gpu, request.output, ErrorCode::invalid_argument, request.call);
  }

  void perform(const Request& request, const Cuda& where) {
    check(request, where);
    const Gpu& gpu = open(where.device);
    const Gpu::Current current(gpu);

    const bool by_nccl = uses_nccl() && nccl_offers(request.call);
    if (by_nccl) connect(gpu, request.timeout);
    if (!agreed_) agree_on_path(request.timeout);
    DeviceCall work = measure(request, gpu, where.stream);
    last_call_ = request.call;
    ++calls_made_;

    CallLog& log = caller_.backend.calls();
    log.enter_on_device(request.call, mix(history_, signature(request.call)));
    if (by_nccl) {
      communicator_->enqueue(std::move(work));
    } else {
      perform_staged(caller_, gpu, work);
      log.complete_on_device();
    }
  }

  void synchronize(const Request& request, const std::optional<Cuda>& where) {
    std::optional<Gpu::Current> current;
    if (where) {
      current.emplace(open(where->device));
      check_stream(where->stream);
    }
    Request comparison = host_call(CallKind::synchronize, request.call.label, request.timeout);
    // Hashes can only show that two ranks differ. This shows the user how.
    if (comparison.call.label.empty() && calls_made_ != 0) {
      comparison.call.label =
          shortened(fmt::format("after device call {}, {}", calls_made_, describe(last_call_)), limits::label_bytes);
    }
    caller_.backend.perform(comparison);

    const bool watched_by_nccl = where && communicator_ && communicator_->device() == where->device;
    if (communicator_) drain_all_ranks(watched_by_nccl ? std::optional(where->stream) : std::nullopt, request.timeout);
    if (where && !watched_by_nccl) wait_for_stream(caller_, where->stream, request.timeout);
  }

  void* lend_communicator(int device, Duration timeout) {
    if (!uses_nccl() && caller_.backend.membership().world_size > 1) {
      throw Error(ErrorCode::invalid_argument,
                  "device calls are staged through the host here, so there is no NCCL communicator; use the backend "
                  "tracker or in-memory-nccl, with device_transport=nccl");
    }
    connect(open(device), timeout);
    return communicator_->lend(timeout);
  }

  Bytes unique_id(const Request& request) {
    const NcclLibrary& library = nccl();
    // No id is made before all are here to use it.
    Request meeting = host_call(CallKind::device_setup, request.call.label, request.timeout);
    caller_.backend.perform(meeting);
    const NcclLibrary::UniqueId id = share_unique_id(
        caller_.backend, library, "", host_call(CallKind::device_setup, request.call.label, request.timeout));
    return {id.bytes.begin(), id.bytes.end()};
  }

  /// The communicator must be drained on all ranks.
  void disconnect(Duration timeout) {
    if (communicator_) communicator_->finalize(timeout);
    communicator_.reset();
  }

 private:
  [[nodiscard]] bool uses_nccl() const {
    const BackendKind kind = caller_.config.backend;
    return !caller_.config.staged && (kind == BackendKind::tracker || kind == BackendKind::in_memory_nccl);
  }

  const Gpu& open(int device) { return gpus_.try_emplace(device, device).first->second; }

  const NcclLibrary& nccl() {
    if (!nccl_) {
      check_nccl_environment(caller_.config.log);
      nccl_ = NcclLibrary::load(caller_.config.nccl_path);
      caller_.config.log.info(
          fmt::format("using NCCL {} from {}", describe_nccl_version(nccl_->version), printable(nccl_->path)));
    }
    return *nccl_;
  }

  [[nodiscard]] Request host_call(CallKind kind, std::string label, Duration timeout) const {
    return {.call = {.kind = kind, .label = std::move(label), .device_history = history_}, .timeout = timeout};
  }

  /// The label is compared like any other, so a rank that would go the other way is named.
  void agree_on_path(Duration timeout) {
    Request meeting =
        host_call(CallKind::device_setup, uses_nccl() ? "device_transport=nccl" : "device_transport=staged", timeout);
    caller_.backend.perform(meeting);
    agreed_ = true;
  }

  /// A root's kernel can end before a peer's has begun, and the root must not finalize or abort until that has ended.
  void drain_all_ranks(std::optional<void*> stream, Duration timeout) {
    communicator_->drain(stream, timeout);
    Request meeting = host_call(CallKind::synchronize, "device calls complete", timeout);
    caller_.backend.perform(meeting);
  }

  void connect(const Gpu& gpu, Duration timeout) {
    if (communicator_ && communicator_->device() == gpu.ordinal()) return;
    const NcclLibrary& library = nccl();
    // A rank that changes its GPU alone gets no further than this, and no id is made before all are here to use it.
    agree_on_path(timeout);
    if (communicator_) drain_all_ranks({}, timeout);
    disconnect(timeout);
    const NcclLibrary::UniqueId id = share_unique_id(caller_.backend, library, gpu_identity(library, gpu),
                                                     host_call(CallKind::device_setup, "NCCL id", timeout));
    communicator_ = std::make_unique<NcclCommunicator>(caller_, library, gpu);
    communicator_->init(id, timeout);
  }

  /// The other ranks have entered the call by now, so an exception from the user's function ends the job.
  [[nodiscard]] std::byte* allocate(const Request& request, std::size_t size) const {
    try {
      return static_cast<std::byte*>((*request.allocate)(size));
    } catch (...) {
      caller_.backend.fail(blame(ErrorCode::aborted, caller_.backend.membership().who(),
                                 fmt::format("could not allocate {} bytes on its GPU for an allgatherv", size)));
      throw;
    }
  }

  /// Finds the sizes that `request` leaves open, which for an allgatherv takes a host collective.
  DeviceCall measure(const Request& request, const Gpu& gpu, void* stream) {
    DeviceCall work{request.call, request.timeout, stream, request.input, request.output};
    work.call.device_history = history_;
    for (const std::size_t count : request.counts) work.block_sizes.push_back(count * size_of(request.call.type));
    if (request.call.kind != CallKind::allgatherv) return work;

    const std::size_t own_size = request.input.size();
    work.block_sizes.resize(caller_.backend.membership().world_size);
    Request sizes = host_call(CallKind::allgather, "sizes for an allgatherv", request.timeout);
    sizes.call.count = sizeof own_size;
    sizes.input = std::as_bytes(std::span(&own_size, 1));
    sizes.output = std::as_writable_bytes(std::span(work.block_sizes));
    caller_.backend.perform(sizes);

    const std::size_t total = std::reduce(work.block_sizes.begin(), work.block_sizes.end());
    work.output = {allocate(request, total), total};
    check_buffer(gpu, work.output, ErrorCode::device, request.call);
    *request.sizes = work.block_sizes;
    return work;
  }

  Caller caller_;
  const std::uint64_t& history_;
  std::map<int, Gpu> gpus_;
  std::optional<NcclLibrary> nccl_;
  std::unique_ptr<NcclCommunicator> communicator_;
  bool agreed_ = false;
  std::uint64_t calls_made_ = 0;
  Call last_call_;
};

Devices::Devices(Backend& backend, const WorkerConfig& config) : backend_(backend), config_(config) {}

Devices::~Devices() = default;

template <class Body>
auto Devices::in_session(const Body& body) {
  const Caller caller{backend_, config_};
  try {
    caller.raise_if_failed();
    if (!session_) session_ = std::make_unique<Session>(caller, history_);
    return body(*session_);
  } catch (const Error& error) {
    std::optional<Failure> cause = backend_.failure();
    if (!cause && error.code() == ErrorCode::invalid_argument) throw;
    if (!cause) cause = report_device_error(backend_, error);
    // The rank that was interrupted gets `cancelled`, where the others get `aborted`.
    if (error.code() == ErrorCode::cancelled) cause = to_failure(error);
    // Before the caller's buffers are freed, which would block behind a stuck kernel.
    reset();
    raise(*cause);
  } catch (const std::exception& error) {
    if (!backend_.failure()) report_device_error(backend_, Error(ErrorCode::system, error.what()));
    reset();
    throw;
  }
}

void Devices::check(const Request& request, const Cuda& where) {
  in_session([&](Session& session) { session.check(request, where); });
}

void Devices::perform(Request& request, const Cuda& where) {
  in_session([&](Session& session) { session.perform(request, where); });
  history_ = mix(history_, signature(request.call));
  unsynchronized_ = true;
}

void Devices::synchronize(const Request& request, const std::optional<Cuda>& where) {
  in_session([&](Session& session) { session.synchronize(request, where); });
  unsynchronized_ = false;
}

void* Devices::nccl_communicator(const Request& request, int device) {
  return in_session([&](Session& session) { return session.lend_communicator(device, request.timeout); });
}

Bytes Devices::nccl_unique_id(const Request& request) {
  return in_session([&](Session& session) { return session.unique_id(request); });
}

void Devices::reset() noexcept {
  session_.reset();
  history_ = 0;
  unsynchronized_ = false;
}

void Devices::leave() {
  if (unsynchronized_) synchronize({.timeout = config_.timeout}, {});
  if (session_ && !backend_.failure()) session_->disconnect(config_.timeout);
  session_.reset();
}

DeviceSupport find_device_support(const std::string& nccl_path) {
  DeviceSupport support{.nccl_mode = std::string(nccl_mode())};
  try {
    const NcclLibrary nccl = NcclLibrary::load(nccl_path);
    support.nccl_path = nccl.path;
    support.nccl_version = describe_nccl_version(nccl.version);
  } catch (const Error& error) {
    support.nccl_problem = error.what();
  }
  try {
    const CudaDriver& cuda = cuda_driver();
    for (int ordinal = 0; ordinal < cuda.count_devices(); ++ordinal) {
      int device = 0;
      std::array<char, 256> name{};
      cuda.check(cuda.device(&device, ordinal), "find a GPU");
      cuda.check(cuda.device_name(name.data(), name.size() - 1, device), "name a GPU");
      support.gpus.emplace_back(name.data());
    }
  } catch (const Error& error) {
    support.cuda_problem = error.what();
  }
  return support;
}

}  // namespace rallypoint
