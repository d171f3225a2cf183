#include "worker/device/nccl_calls.hpp"

#include <rallypoint/error.hpp>

#include <optional>

#include "common/base/data_type.hpp"

namespace rallypoint::detail {
namespace {

using Result = NcclLibrary::Result;
using Type = NcclLibrary::Type;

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
    case DataType::int16:
    case DataType::uint16:
    case DataType::long_double:
      break;
  }
  return {};
}

std::optional<NcclLibrary::Reduction> nccl_op(Op op) {
  switch (op) {
    case Op::max:
      return NcclLibrary::Reduction::max;
    case Op::min:
      return NcclLibrary::Reduction::min;
    case Op::sum:
      return NcclLibrary::Reduction::sum;
    case Op::product:
      return NcclLibrary::Reduction::product;
    case Op::mean:
      return NcclLibrary::Reduction::average;
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
      break;
  }
  return {};
}

/// Makes `call(index)` for each index below `count`, all in one launch.
Result as_one_group(const NcclLibrary& nccl, std::size_t count, const auto& call) {
  Result result = nccl.group_start();
  if (result != NcclLibrary::success) return result;
  const auto is_fine = [&] { return result == NcclLibrary::success || result == NcclLibrary::in_progress; };
  for (std::size_t index = 0; index < count && is_fine(); ++index) result = call(index);
  const Result launched = nccl.group_end();
  return is_fine() ? launched : result;
}

/// NCCL has no collective with unequal blocks, so each block gets a rooted call.
Result call_per_root(const NcclLibrary& nccl, const DeviceCall& work, const auto& rooted_call) {
  std::size_t end = 0;
  return as_one_group(nccl, work.block_sizes.size(), [&](std::size_t root) {
    const std::size_t size = work.block_sizes[root];
    end += size;
    return size == 0 ? NcclLibrary::success : rooted_call(static_cast<int>(root), end - size, size);
  });
}

Result launch_allreduce(const NcclLibrary& nccl, void* comm, const DeviceCall& work) {
  const NcclLibrary::Reduction op = nccl_op(work.call.op).value();
  const auto reduce = [&](const DeviceCall::ListItem& item) {
    const Type type = nccl_type(item.type).value();
    std::byte* data = item.bytes.data();
    return nccl.allreduce(data, data, item.bytes.size() / size_of(item.type), type, op, comm, work.stream);
  };
  if (work.list.empty()) return reduce({work.output, work.call.type});
  return as_one_group(nccl, work.list.size(), [&](std::size_t index) { return reduce(work.list[index]); });
}

Result launch_reduce_scatter(const NcclLibrary& nccl, void* comm, const DeviceCall& work) {
  const Type type = nccl_type(work.call.type).value();
  const NcclLibrary::Reduction op = nccl_op(work.call.op).value();
  const std::size_t width = size_of(work.call.type);
  std::byte* output = work.output.data();
  if (work.block_sizes.empty()) {
    return nccl.reduce_scatter(work.input.data(), output, work.output.size() / width, type, op, comm, work.stream);
  }
  return call_per_root(nccl, work, [&](int root, std::size_t offset, std::size_t size) {
    return nccl.reduce(work.input.data() + offset, output, size / width, type, op, root, comm, work.stream);
  });
}

}  // namespace

bool nccl_offers(const Call& call) {
  // Before 2.28 NCCL has these only as sends and receives, each pair of which needs a connection of its own.
  if (call.kind == CallKind::gather || call.kind == CallKind::scatter || call.kind == CallKind::alltoall) return false;
  const bool reduces =
      call.kind == CallKind::allreduce || call.kind == CallKind::reduce || call.kind == CallKind::reduce_scatter;
  return !reduces || (nccl_type(call.type) && nccl_op(call.op));
}

Result launch(const NcclLibrary& nccl, void* comm, const DeviceCall& work) {
  std::byte* output = work.output.data();
  switch (work.call.kind) {
    case CallKind::allreduce:
      return launch_allreduce(nccl, comm, work);
    case CallKind::reduce:
      return nccl.reduce(work.input.data(), output, work.call.count, nccl_type(work.call.type).value(),
                         nccl_op(work.call.op).value(), work.call.root, comm, work.stream);
    case CallKind::reduce_scatter:
      return launch_reduce_scatter(nccl, comm, work);
    case CallKind::broadcast:
      return nccl.broadcast(output, output, work.output.size(), Type::uint8, work.call.root, comm, work.stream);
    case CallKind::allgather:
      return nccl.allgather(work.input.data(), output, work.input.size(), Type::uint8, comm, work.stream);
    case CallKind::allgatherv:
      return call_per_root(nccl, work, [&](int root, std::size_t offset, std::size_t size) {
        return nccl.broadcast(work.input.data(), output + offset, size, Type::uint8, root, comm, work.stream);
      });
    default:
      throw Error(ErrorCode::unsupported, describe(work.call) + " does not run on a device");
  }
}

}  // namespace rallypoint::detail
