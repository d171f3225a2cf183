#include "worker/api/argument_checks.hpp"
#include "worker/api/c_request.hpp"

using namespace rallypoint;
using namespace rallypoint::detail;
using namespace rallypoint::detail::c;

namespace {

std::vector<Buffer> list_at(const rp_buffer* buffers, std::size_t count) {
  expect_memory(buffers, count, "the list");
  std::vector<Buffer> list;
  for (const rp_buffer& buffer : std::span(buffers, count)) {
    list.push_back({buffer.data, buffer.count, DataType{buffer.type}});
  }
  return list;
}

Bytes bytes_at(const void* data, std::size_t size, std::string_view name) {
  expect_memory(data, size, name);
  const auto* const bytes = static_cast<const std::byte*>(data);
  return {bytes, bytes + size};
}

}  // namespace

int rp_allreduce(rp_comm* comm, void* data, size_t count, int type, int op, const rp_call* call) {
  return guarded([&] {
    perform(comm, call, [&](auto& calls, const CallOptions& options) {
      return calls.allreduce(data, count, DataType{type}, Op{op}, options);
    });
  });
}

int rp_allreduce_list(rp_comm* comm, const rp_buffer* buffers, size_t buffer_count, int op, const rp_call* call) {
  return guarded([&] {
    const std::vector<Buffer> list = list_at(buffers, buffer_count);
    perform(comm, call,
            [&](auto& calls, const CallOptions& options) { return calls.allreduce(list, Op{op}, options); });
  });
}

int rp_reduce(rp_comm* comm, void* data, size_t count, int type, int op, int root, const rp_call* call) {
  return guarded([&] {
    perform(comm, call, [&](auto& calls, const CallOptions& options) {
      return calls.reduce(data, count, DataType{type}, Op{op}, root, options);
    });
  });
}

int rp_reduce_scatter(rp_comm* comm, const void* input, void* output, size_t count, int type, int op,
                      const rp_call* call) {
  return guarded([&] {
    perform(comm, call, [&](auto& calls, const CallOptions& options) {
      return calls.reduce_scatter(input, output, count, DataType{type}, Op{op}, options);
    });
  });
}

int rp_reduce_scatterv(rp_comm* comm, const void* input, void* output, const size_t* counts, int type, int op,
                       const rp_call* call) {
  return guarded([&] {
    const std::vector<std::size_t> blocks = sizes_at(comm, counts, "counts");
    perform(comm, call, [&](auto& calls, const CallOptions& options) {
      return calls.reduce_scatter(input, output, blocks, DataType{type}, Op{op}, options);
    });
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
    communicator_in(comm).allreducev(value, fold, blocking_options(call, "rp_allreducev"));
    return value;
  });
}

int rp_broadcast(rp_comm* comm, void* data, size_t size, int root, const rp_call* call) {
  return guarded([&] {
    perform(comm, call,
            [&](auto& calls, const CallOptions& options) { return calls.broadcast(data, size, root, options); });
  });
}

int rp_broadcast_list(rp_comm* comm, const rp_buffer* buffers, size_t buffer_count, int root, const rp_call* call) {
  return guarded([&] {
    const std::vector<Buffer> list = list_at(buffers, buffer_count);
    perform(comm, call,
            [&](auto& calls, const CallOptions& options) { return calls.broadcast_list(list, root, options); });
  });
}

int rp_allgather(rp_comm* comm, const void* mine, size_t size, void* all, const rp_call* call) {
  return guarded([&] {
    perform(comm, call,
            [&](auto& calls, const CallOptions& options) { return calls.allgather(mine, size, all, options); });
  });
}

int rp_gather(rp_comm* comm, const void* mine, size_t size, void* all, int root, const rp_call* call) {
  return guarded([&] {
    perform(comm, call,
            [&](auto& calls, const CallOptions& options) { return calls.gather(mine, size, all, root, options); });
  });
}

int rp_scatter(rp_comm* comm, const void* all, void* output, size_t size, int root, const rp_call* call) {
  return guarded([&] {
    perform(comm, call,
            [&](auto& calls, const CallOptions& options) { return calls.scatter(all, output, size, root, options); });
  });
}

int rp_alltoall(rp_comm* comm, const void* input, void* output, size_t size, const rp_call* call) {
  return guarded([&] {
    perform(comm, call,
            [&](auto& calls, const CallOptions& options) { return calls.alltoall(input, output, size, options); });
  });
}

int rp_barrier(rp_comm* comm, const rp_call* call) {
  return guarded(
      [&] { perform(comm, call, [&](auto& calls, const CallOptions& options) { return calls.barrier(options); }); });
}
