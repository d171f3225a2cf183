#include "worker/api/packed_lists.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "common/base/hash.hpp"
#include "worker/api/argument_checks.hpp"

namespace rallypoint::detail {
namespace {

// Device buffers are reduced where they lie, so shared elements would be reduced twice.
void expect_disjoint(const std::vector<Buffer>& buffers) {
  std::vector<std::span<const std::byte>> spans;
  for (const Buffer& buffer : buffers) {
    if (buffer.count != 0) spans.emplace_back(bytes_in(buffer));
  }
  std::ranges::sort(spans, {}, [](std::span<const std::byte> span) { return span.data(); });
  if (std::ranges::adjacent_find(spans, overlap) != spans.end()) {
    reject_argument("two device buffers in the list overlap; give each element once");
  }
}

}  // namespace

PackedList::PackedList(const std::vector<Buffer>& buffers, const CallOptions& options, Operation& operation)
    : buffers_(buffers), cuda_(options.cuda) {
  Call& call = operation.call;
  call.shape = 1;
  std::size_t total = 0;
  for (const Buffer& buffer : buffers) {
    expect_reduction(buffer.type, call.op);
    total = checked_sum(std::array{total, bytes_in(buffer).size()});
    call.shape = mix(mix(call.shape, bytes_in(buffer).size()), static_cast<std::uint64_t>(buffer.type));
  }
  ListLayout(buffers, options.layout).state_in(call);
  if (cuda_) expect_disjoint(buffers);
  if (!buffers.empty() || call.kind != CallKind::allreduce) return;
  call.type = is_bitwise(call.op) ? DataType::uint8 : DataType::float32;
  expect_reduction(call.type, call.op);
}

void PackedList::operator()(Group& group, Operation& operation) const {
  if (buffers_.empty()) return group.run(operation, cuda_);
  if (cuda_) {
    group.stamp(operation);
    return group.devices.allreduce_list(operation, buffers_, *cuda_);
  }
  if (operation.call.kind == CallKind::broadcast) return run_packed(group, operation, {});
  unsigned types = 0;
  for (const Buffer& buffer : buffers_) types |= 1U << static_cast<unsigned>(buffer.type);
  for (; types != 0; types &= types - 1) run_packed(group, operation, static_cast<DataType>(std::countr_zero(types)));
}

void PackedList::run_packed(Group& group, Operation& operation, std::optional<DataType> type) const {
  std::vector<std::span<std::byte>> list;
  std::size_t size = 0;
  for (const Buffer& buffer : buffers_) {
    if (buffer.type == type.value_or(buffer.type)) size += list.emplace_back(bytes_in(buffer)).size();
  }
  operation.call.type = type.value_or(DataType::uint8);
  operation.call.count = size / size_of(operation.call.type);
  operation.list = list;
  group.run(operation);
}

}  // namespace rallypoint::detail
