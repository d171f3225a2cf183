#include "worker/device/nccl_calls.hpp"

#include <optional>

#include "common/base/data_type.hpp"

namespace rallypoint {
namespace {

using Result = NcclLibrary::Result;
using Type = NcclLibrary::Type;
using Reduction = NcclLibrary::Reduction;

struct NcclReduction {
  Type type;
  Reduction op;
};

std::optional<Type> nccl_type(DataType type) {
  switch (type) {
    case DataType::float16:
      return Type::float16;
    case DataType::bfloat16:
      return Type::bfloat16;
    case DataType::float32:
      return Type::float32;
    case DataType::float64:
      return Type::float64;
    case DataType::int8:
      return Type::int8;
    case DataType::int32:
      return Type::int32;
    case DataType::int64:
      return Type::int64;
    case DataType::uint8:
      return Type::uint8;
    case DataType::uint32:
      return Type::uint32;
    case DataType::uint64:
      return Type::uint64;
    default:
      return {};
  }
}

std::optional<NcclReduction> nccl_reduction(const Call& call) {
  const std::optional<Type> type = nccl_type(call.type);
  if (!type) return {};
  switch (call.op) {
    case Op::max:
      return NcclReduction{*type, Reduction::max};
    case Op::min:
      return NcclReduction{*type, Reduction::min};
    case Op::sum:
      return NcclReduction{*type, Reduction::sum};
    case Op::mean:
      return NcclReduction{*type, Reduction::average};
    default:
      return {};
  }
}

bool is_reduction(const Call& call) {
  return call.kind == CallKind::allreduce || call.kind == CallKind::reduce_scatter;
}

/// NCCL has no collective with unequal blocks. One rooted call for each block, in one group, runs as one launch.
template <class RootedCall>
Result for_each_block(const NcclLibrary& nccl, const DeviceCall& work, const RootedCall& rooted_call) {
  Result result = nccl.group_start();
  if (result != NcclLibrary::success) return result;
  const auto is_fine = [&] { return result == NcclLibrary::success || result == NcclLibrary::in_progress; };
  std::size_t offset = 0;
  for (std::size_t root = 0; root < work.block_sizes.size() && is_fine(); offset += work.block_sizes[root++]) {
    if (work.block_sizes[root] != 0) result = rooted_call(static_cast<int>(root), offset, work.block_sizes[root]);
  }
  const Result launched = nccl.group_end();
  return is_fine() ? launched : result;
}

Result launch_reduction(const NcclLibrary& nccl, void* comm, const DeviceCall& work, NcclReduction reduction) {
  const std::size_t width = size_of(work.call.type);
  std::byte* output = work.output.data();
  if (work.call.kind == CallKind::allreduce) {
    return nccl.allreduce(output, output, work.output.size() / width, reduction.type, reduction.op, comm, work.stream);
  }
  if (work.block_sizes.empty()) {
    return nccl.reduce_scatter(work.input.data(), output, work.output.size() / width, reduction.type, reduction.op,
                               comm, work.stream);
  }
  return for_each_block(nccl, work, [&](int root, std::size_t offset, std::size_t size) {
    return nccl.reduce(work.input.data() + offset, output, size / width, reduction.type, reduction.op, root, comm,
                       work.stream);
  });
}

Result launch_copy(const NcclLibrary& nccl, void* comm, const DeviceCall& work) {
  std::byte* output = work.output.data();
  if (work.call.kind == CallKind::broadcast) {
    return nccl.broadcast(output, output, work.output.size(), Type::uint8, work.call.root, comm, work.stream);
  }
  if (work.call.kind == CallKind::allgather) {
    return nccl.allgather(work.input.data(), output, work.input.size(), Type::uint8, comm, work.stream);
  }
  return for_each_block(nccl, work, [&](int root, std::size_t offset, std::size_t size) {
    return nccl.broadcast(work.input.data(), output + offset, size, Type::uint8, root, comm, work.stream);
  });
}

}  // namespace

bool nccl_offers(const Call& call) { return !is_reduction(call) || nccl_reduction(call); }

Result launch(const NcclLibrary& nccl, void* comm, const DeviceCall& work) {
  const std::optional<NcclReduction> reduction = is_reduction(work.call) ? nccl_reduction(work.call) : std::nullopt;
  return reduction ? launch_reduction(nccl, comm, work, *reduction) : launch_copy(nccl, comm, work);
}

}  // namespace rallypoint
