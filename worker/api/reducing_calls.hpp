#pragma once

#include <rallypoint/calls.hpp>

#include <algorithm>
#include <utility>

#include "common/base/hash.hpp"
#include "worker/api/packed_lists.hpp"
#include "worker/api/submit.hpp"

/// The members of `Calls` that reduce. calls.cpp instantiates them.
namespace rallypoint {
namespace detail {

/// Returns the buffer's bytes.
inline std::span<std::byte> describe_reduction(Call& call, const Buffer& buffer, Op op, const Layout& layout) {
  expect_reduction(buffer.type, op);
  const std::span<std::byte> bytes = bytes_in(buffer);
  call.count = buffer.count;
  call.type = buffer.type;
  call.op = op;
  state_layout(call, layout);
  return bytes;
}

/// `counts` is empty for equal blocks.
inline auto plan_reduce_scatter(const Group& group, Operation& operation, const void* input, const Buffer& output,
                                Counts counts, Op op, const CallOptions& options) {
  const std::size_t total = counts.empty() ? checked_product(output.count, group.size()) : checked_sum(counts);
  expect_reduction(output.type, op);
  const std::size_t width = size_of(output.type);
  operation.input = readable(input, checked_product(total, width), "the input");
  operation.output = writable(output.data, output.count * width, "the output");
  describe_reduction(operation.call, {const_cast<void*>(input), total, output.type}, op, options.layout);
  for (const std::size_t count : counts) operation.call.shape = mix(operation.call.shape + 1, count);
  const std::size_t before = counts.empty() ? group.rank() * output.count : checked_sum(counts.first(group.rank()));
  const bool is_apart_or_own =
      !overlap(operation.input, operation.output) || operation.output.data() == operation.input.data() + before * width;
  if (options.cuda && !is_apart_or_own) {
    reject_argument("the output overlaps the input; on a device it must be separate, or exactly this rank's block");
  }
  const bool is_direct = is_apart_or_own || (counts.empty() && operation.output.data() == operation.input.data());
  return [cuda = options.cuda, is_direct, counts = std::vector(counts.begin(), counts.end())](Group& held,
                                                                                              Operation& planned) {
    planned.counts = counts;
    if (is_direct) return held.run(planned, cuda);
    // The result would overwrite input that has yet to be sent.
    Bytes result(planned.output.size());
    const std::span<std::byte> target = std::exchange(planned.output, result);
    held.run(planned);
    std::ranges::copy(result, target.begin());
  };
}

}  // namespace detail

template <Mode mode>
auto Calls<mode>::allreduce(void* data, std::size_t count, DataType type, Op op, const CallOptions& options)
    -> Gives<> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::allreduce, options, [&](const Group& /*group*/, Operation& operation) {
    operation.output = describe_reduction(operation.call, {data, count, type}, op, options.layout);
    return OneStep{options.cuda};
  });
}

template <Mode mode>
auto Calls<mode>::allreduce(const std::vector<Buffer>& buffers, Op op, const CallOptions& options) -> Gives<> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::allreduce, options, [&](const Group& /*group*/, Operation& operation) {
    operation.call.op = op;
    return PackedList(buffers, options, operation);
  });
}

template <Mode mode>
auto Calls<mode>::reduce(void* data, std::size_t count, DataType type, Op op, int root, const CallOptions& options)
    -> Gives<> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::reduce, options, [&](const Group& group, Operation& operation) {
    expect_rank(root, group.size(), "root");
    const std::span<std::byte> bytes = describe_reduction(operation.call, {data, count, type}, op, options.layout);
    operation.call.root = root;
    operation.input = bytes;
    if (root == group.rank()) operation.output = bytes;
    return OneStep{options.cuda};
  });
}

template <Mode mode>
auto Calls<mode>::reduce_scatter(const void* input, void* output, std::size_t count, DataType type, Op op,
                                 const CallOptions& options) -> Gives<> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::reduce_scatter, options, [&](const Group& group, Operation& operation) {
    return plan_reduce_scatter(group, operation, input, {output, count, type}, {}, op, options);
  });
}

template <Mode mode>
auto Calls<mode>::reduce_scatter(const void* input, void* output, const Sizes& counts, DataType type, Op op,
                                 const CallOptions& options) -> Gives<> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::reduce_scatter, options, [&](const Group& group, Operation& operation) {
    expect_one_count_per_rank(counts, group.size());
    // Equal counts are the same call as equal blocks, whichever way another rank wrote it.
    const bool are_equal = std::ranges::adjacent_find(counts, std::not_equal_to{}) == counts.end();
    return plan_reduce_scatter(group, operation, input, {output, counts[group.rank()], type},
                               are_equal ? Counts{} : counts, op, options);
  });
}

template <Mode mode>
auto Calls<mode>::barrier(const CallOptions& options) -> Gives<> {
  using namespace detail;
  CallOptions on_host = options;
  on_host.cuda.reset();
  return submit<mode>(handle_, CallKind::barrier, on_host,
                      [](const Group& /*group*/, Operation& /*operation*/) { return OneStep{}; });
}

}  // namespace rallypoint
