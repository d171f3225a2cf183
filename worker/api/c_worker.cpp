#include <fmt/format.h>
#include <rallypoint/worker.h>

#include <algorithm>
#include <cstring>
#include <rallypoint/worker.hpp>

#include "common/api/c_calls.hpp"
#include "worker/api/argument_checks.hpp"
#include "worker/group/worker.hpp"

using namespace rallypoint;
using namespace rallypoint::detail;
using c::guarded;
using c::output;
using c::required;

struct rp_comm {
  /// Empty in a thread's own handle, whose communicator `finalize` ends.
  std::optional<Communicator> owned;
  Communicator* communicator = nullptr;
};

namespace {

using Allocation = std::unique_ptr<void, decltype(&rp_free)>;

thread_local rp_comm this_threads_handle;

Communicator& communicator_in(const rp_comm* comm) {
  if (required(comm, "the communicator")->communicator == nullptr) {
    reject_argument("this handle ended with rp_finalize; get a new one from rp_current");
  }
  return *comm->communicator;
}

WorkerSettings settings_from(const char* json) { return WorkerSettings::from_json(c::optional_text(json)); }

/// How many bytes of a struct that starts with its size both sides know: the caller's may be an earlier or a later
/// release's.
template <class Struct>
std::size_t shared_size(std::string_view name, const Struct* given) {
  constexpr std::size_t most = 4096;
  if (given->size == 0 || given->size > most || given->size % alignof(Struct) != 0) {
    reject_argument(fmt::format("{0}.size is {1}; expected sizeof({0}), {2}", name, given->size, sizeof(Struct)));
  }
  return std::min(given->size, sizeof(Struct));
}

CallOptions options_from(const rp_call* given) {
  if (given == nullptr) return {};
  rp_call call{};
  const std::size_t known = shared_size("rp_call", given);
  std::memcpy(&call, given, known);
  // A program built for a later release runs on this one, as long as it leaves the later options alone.
  const auto later = std::span(reinterpret_cast<const unsigned char*>(given), given->size).subspan(known);
  if (std::ranges::count(later, 0) != std::ssize(later)) {
    throw Error(ErrorCode::unsupported, "rp_call sets an option that this release lacks; upgrade the library");
  }
  CallOptions options{.label = c::optional_text(call.label),
                      .layout = {c::optional_text(call.type), c::optional_text(call.shape)}};
  if (call.timeout != 0) options.timeout = Seconds(call.timeout);
  if (call.cuda != 0) options.cuda = Cuda{call.device, call.stream};
  return options;
}

/// A whole C function that runs `leave`, and then `release` unless the communicator is in another call. Only that
/// refusal has the code `invalid_argument`, so that the caller can tell whether the handle is gone.
int leave_and_release(const auto& leave, const auto& release) {
  const int code = guarded([&] {
    try {
      leave();
    } catch (const InUse&) {
      throw;
    } catch (const Error& error) {
      Failure failure = to_failure(error);
      if (failure.code == ErrorCode::invalid_argument) failure.code = ErrorCode::aborted;
      raise(failure);
    }
  });
  if (code != RP_INVALID_ARGUMENT) release();
  return code;
}

template <class Value>
int value_of(const rp_comm* comm, Value (Communicator::*accessor)() const) {
  int value = -1;
  guarded([&] { value = (communicator_in(comm).*accessor)(); });
  return value;
}

Bytes bytes_at(const void* data, std::size_t size, std::string_view name) {
  expect_memory(data, size, name);
  const auto* const bytes = static_cast<const std::byte*>(data);
  return {bytes, bytes + size};
}

/// A whole C function that returns the bytes that `make` gives, if it gives any.
template <class Make>
int return_bytes(void** result, std::size_t* result_size, const Make& make) {
  return guarded([&] {
    void*& data = output(result, "the result");
    std::size_t& size = output(result_size, "the result's size");
    if (const std::optional<Bytes> bytes = make()) {
      data = c::copy_out(*bytes);
      size = bytes->size();
    }
  });
}

}  // namespace

int rp_join(const char* settings, rp_comm** comm) { return rp_join_interruptible(settings, nullptr, nullptr, comm); }

int rp_join_interruptible(const char* settings, int (*interrupted)(void*), void* context, rp_comm** comm) {
  return guarded([&] {
    rp_comm*& handle = output(comm, "the place for the communicator");
    WorkerSettings parsed = settings_from(settings);
    if (interrupted != nullptr) parsed.interrupted = [interrupted, context] { return interrupted(context) != 0; };
    auto joined = std::make_unique<rp_comm>();
    joined->communicator = &joined->owned.emplace(Communicator::join(parsed));
    handle = joined.release();
  });
}

int rp_leave(rp_comm* comm) {
  if (comm == nullptr) return RP_OK;
  if (!comm->owned)
    return guarded([] { reject_argument("this handle came from rp_current; end it with rp_finalize"); });
  return leave_and_release([&] { comm->communicator->leave(); }, [&] { delete comm; });
}

int rp_rank(const rp_comm* comm) { return value_of(comm, &Communicator::rank); }
int rp_world_size(const rp_comm* comm) { return value_of(comm, &Communicator::world_size); }
int rp_local_rank(const rp_comm* comm) { return value_of(comm, &Communicator::local_rank); }
int rp_local_world_size(const rp_comm* comm) { return value_of(comm, &Communicator::local_world_size); }
int rp_generation(const rp_comm* comm) { return value_of(comm, &Communicator::generation); }
int rp_is_distributed(const rp_comm* comm) { return value_of(comm, &Communicator::is_distributed); }
int rp_is_federated(const rp_comm* comm) { return value_of(comm, &Communicator::is_federated); }
int rp_can_rejoin(const rp_comm* comm) { return value_of(comm, &Communicator::can_rejoin); }

int rp_processor_name(const rp_comm* comm, char** name) {
  return c::return_text(name, [&] { return communicator_in(comm).processor_name(); });
}

int rp_stats(const rp_comm* comm, rp_comm_stats* stats) {
  return guarded([&] {
    const std::size_t known = shared_size("rp_comm_stats", required(stats, "stats"));
    const Stats totals = communicator_in(comm).stats();
    const rp_comm_stats all{.size = stats->size,
                            .calls = totals.calls,
                            .bytes_sent = totals.bytes_sent,
                            .bytes_received = totals.bytes_received,
                            .time_waiting = totals.time_waiting.count(),
                            .device_calls_enqueued = totals.device_calls_enqueued,
                            .device_calls_completed = totals.device_calls_completed};
    std::memcpy(stats, &all, known);
  });
}

int rp_allreduce(rp_comm* comm, void* data, size_t count, int type, int op, const rp_call* call) {
  return guarded([&] { communicator_in(comm).allreduce(data, count, DataType{type}, Op{op}, options_from(call)); });
}

int rp_allreduce_list(rp_comm* comm, const rp_buffer* buffers, size_t buffer_count, int op, const rp_call* call) {
  return guarded([&] {
    expect_memory(buffers, buffer_count, "the list");
    std::vector<Buffer> list;
    for (const rp_buffer& buffer : std::span(buffers, buffer_count)) {
      list.push_back({buffer.data, buffer.count, DataType{buffer.type}});
    }
    communicator_in(comm).allreduce(list, Op{op}, options_from(call));
  });
}

int rp_broadcast(rp_comm* comm, void* data, size_t size, int root, const rp_call* call) {
  return guarded([&] { communicator_in(comm).broadcast(data, size, root, options_from(call)); });
}

int rp_allgather(rp_comm* comm, const void* mine, size_t size, void* all, const rp_call* call) {
  return guarded([&] { communicator_in(comm).allgather(mine, size, all, options_from(call)); });
}

int rp_allgatherv(rp_comm* comm, const void* mine, size_t size, void** all, size_t* sizes, const rp_call* call) {
  return guarded([&] {
    void*& result = output(all, "the result");
    required(sizes, "sizes");
    const CallOptions options = options_from(call);
    if (options.cuda) reject_argument("rp_allgatherv returns host memory; for a device, use rp_allgatherv_into");
    Allocation memory(nullptr, rp_free);
    const auto allocate = [&memory](std::size_t total) {
      memory.reset(c::allocate(total));
      return memory.get();
    };
    std::ranges::copy(communicator_in(comm).allgatherv(mine, size, allocate, options), sizes);
    result = memory.release();
  });
}

int rp_allgatherv_into(rp_comm* comm, const void* mine, size_t size, void* (*allocate)(void*, size_t), void* context,
                       size_t* sizes, const rp_call* call) {
  return guarded([&] {
    required(allocate, "allocate");
    required(sizes, "sizes");
    const auto ask = [&](std::size_t total) { return allocate(context, total); };
    std::ranges::copy(communicator_in(comm).allgatherv(mine, size, ask, options_from(call)), sizes);
  });
}

int rp_reduce_scatter(rp_comm* comm, const void* input, void* output, size_t count, int type, int op,
                      const rp_call* call) {
  return guarded(
      [&] { communicator_in(comm).reduce_scatter(input, output, count, DataType{type}, Op{op}, options_from(call)); });
}

int rp_reduce_scatterv(rp_comm* comm, const void* input, void* output, const size_t* counts, int type, int op,
                       const rp_call* call) {
  return guarded([&] {
    Communicator& communicator = communicator_in(comm);
    required(counts, "counts");
    const std::vector<std::size_t> list(counts, counts + communicator.world_size());
    communicator.reduce_scatter(input, output, list, DataType{type}, Op{op}, options_from(call));
  });
}

int rp_allreducev(rp_comm* comm, const void* mine, size_t size, rp_merge merge, void* context, void** result,
                  size_t* result_size, const rp_call* call) {
  const auto fold = [&](Bytes& value, const Bytes& next) {
    void* merged = nullptr;
    std::size_t merged_size = 0;
    const int code = merge(context, value.data(), value.size(), next.data(), next.size(), &merged, &merged_size);
    const Allocation memory(merged, rp_free);
    if (code != RP_OK) throw Error(ErrorCode::aborted, fmt::format("the merge function returned {}", code));
    value = bytes_at(merged, merged_size, "the merged value");
  };
  return return_bytes(result, result_size, [&] {
    required(merge, "merge");
    Bytes value = bytes_at(mine, size, "the value");
    communicator_in(comm).allreducev(value, fold, options_from(call));
    return value;
  });
}

int rp_barrier(rp_comm* comm, const rp_call* call) {
  return guarded([&] { communicator_in(comm).barrier(options_from(call)); });
}

int rp_synchronize(rp_comm* comm, const rp_call* call) {
  return guarded([&] { communicator_in(comm).synchronize(options_from(call)); });
}

int rp_nccl_communicator(rp_comm* comm, int device, void** nccl_comm, const rp_call* call) {
  return guarded([&] {
    void*& result = output(nccl_comm, "the result");
    result = communicator_in(comm).nccl_communicator(device, options_from(call));
  });
}

int rp_nccl_unique_id(rp_comm* comm, void** id, size_t* size, const rp_call* call) {
  return return_bytes(id, size, [&] { return communicator_in(comm).nccl_unique_id(options_from(call)); });
}

int rp_rejoin(rp_comm* comm) {
  return guarded([&] { communicator_in(comm).rejoin(); });
}

int rp_checkpoint(rp_comm* comm, const void* state, size_t size) {
  return guarded([&] { communicator_in(comm).checkpoint(state, size); });
}

int rp_restore(rp_comm* comm, void** state, size_t* size, const rp_call* call) {
  return return_bytes(state, size, [&] { return communicator_in(comm).restore(options_from(call)); });
}

int rp_finish(rp_comm* comm, const rp_call* call) {
  return guarded([&] { communicator_in(comm).finish(options_from(call)); });
}

int rp_recover(rp_comm* comm, int (*body)(void*, const void*, size_t), void* context) {
  return guarded([&] {
    required(body, "body");
    Communicator& communicator = communicator_in(comm);
    communicator.recover([&](const std::optional<Bytes>& state) {
      // Only the lack of a checkpoint is NULL, and an empty one is not.
      const void* bytes = state ? "" : nullptr;
      if (state && !state->empty()) bytes = state->data();
      c::last_error().reset();
      const int code = body(context, bytes, state ? state->size() : 0);
      if (code == RP_OK) return;
      if (const std::optional<Failure>& error = c::last_error(); error && error->code == ErrorCode{code}) raise(*error);
      const std::string text = fmt::format("the body of rp_recover returned {}", code);
      communicator.abort(text);
      throw Error(ErrorCode::aborted, text, communicator.rank());
    });
  });
}

int rp_print(rp_comm* comm, const char* text) {
  return guarded([&] { communicator_in(comm).print(required(text, "the text")); });
}

int rp_abort(rp_comm* comm, const char* message) {
  return guarded([&] { communicator_in(comm).abort(c::optional_text(message)); });
}

int rp_init(const char* settings) {
  return guarded([&] { init(settings_from(settings)); });
}

int rp_current(rp_comm** comm) {
  return guarded([&] {
    rp_comm*& handle = output(comm, "the place for the communicator");
    this_threads_handle.communicator = &current();
    handle = &this_threads_handle;
  });
}

int rp_finalize() {
  return leave_and_release(finalize, [] { this_threads_handle.communicator = nullptr; });
}

int rp_info(const char* settings, char** json) {
  return c::return_text(json, [&] { return info(settings_from(settings)); });
}
