#pragma once

#include <rallypoint/calls.hpp>

#include "worker/api/packed_lists.hpp"
#include "worker/api/submit.hpp"
#include "worker/api/uneven_call.hpp"

/// The collectives of `Calls` that only move data. calls.cpp instantiates them.
namespace rallypoint {
namespace detail {

/// Returns whether this rank is the root.
inline bool set_root(Operation& operation, const Group& group, int root) {
  expect_rank(root, group.size(), "root");
  operation.call.root = root;
  return root == group.rank();
}

/// For the calls in which a rank gets a block of its own.
inline void expect_blocks_offered(const Group& group, const Operation& operation, const CallOptions& options) {
  group.worker().backend().expect_offered(operation.call.kind);
  const CallKind kind = operation.call.kind;
  if (kind == CallKind::gatherv || kind == CallKind::scatterv || kind == CallKind::alltoallv)
    expect_on_host(options, kind);
}

inline OneStep plan_even_blocks(Operation& operation, std::size_t size, const CallOptions& options) {
  operation.call.count = size;
  state_layout(operation.call, options.layout);
  return {options.cuda};
}

inline UnevenCall plan_scatterv(const Group& group, Operation& operation, const void* all, Counts sizes, int root,
                                const CallOptions& options) {
  expect_blocks_offered(group, operation, options);
  if (!set_root(operation, group, root)) return {options, operation};
  expect_one_count_per_rank(sizes, group.size());
  operation.input = readable(all, checked_sum(sizes), "the input");
  return {options, operation, {sizes.begin(), sizes.end()}};
}

inline UnevenCall plan_alltoallv(const Group& group, Operation& operation, const void* input, Counts sizes,
                                 const CallOptions& options) {
  expect_blocks_offered(group, operation, options);
  expect_one_count_per_rank(sizes, group.size());
  operation.input = readable(input, checked_sum(sizes), "the input");
  return {options, operation, {sizes.begin(), sizes.end()}};
}

/// For a caller that knows the sizes already.
inline auto without_sizes(UnevenCall steps) {
  return [steps = std::move(steps)](Group& group, Operation& operation) { steps(group, operation); };
}

}  // namespace detail

template <Mode mode>
auto Calls<mode>::broadcast(void* data, std::size_t size, int root, const CallOptions& options) -> Gives<> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::broadcast, options, [&](const Group& group, Operation& operation) {
    set_root(operation, group, root);
    operation.output = writable(data, size, "the buffer");
    return plan_even_blocks(operation, size, options);
  });
}

template <Mode mode>
auto Calls<mode>::broadcast_list(const std::vector<Buffer>& buffers, int root, const CallOptions& options) -> Gives<> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::broadcast, options, [&](const Group& group, Operation& operation) {
    if (options.cuda)
      throw Error(ErrorCode::unsupported, "a broadcast of a list takes no device buffers; broadcast each");
    set_root(operation, group, root);
    return PackedList(buffers, options, operation);
  });
}

template <Mode mode>
auto Calls<mode>::allgather(const void* mine, std::size_t size, void* all, const CallOptions& options) -> Gives<> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::allgather, options, [&](const Group& group, Operation& operation) {
    operation.input = readable(mine, size, "the input");
    operation.output = writable(all, checked_product(size, group.size()), "the output");
    expect_separate_or_own_part(operation.input, operation.output, group.rank() * size);
    return plan_even_blocks(operation, size, options);
  });
}

template <Mode mode>
auto Calls<mode>::allgatherv(const void* mine, std::size_t size, const Allocator& allocate, const CallOptions& options)
    -> Gives<Sizes> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::allgatherv, options, [&](const Group& /*group*/, Operation& operation) {
    operation.input = readable(mine, size, "the input");
    UnevenCall steps(options, operation);
    steps.receive_into(allocate);
    return steps;
  });
}

template <Mode mode>
auto Calls<mode>::gather(const void* mine, std::size_t size, void* all, int root, const CallOptions& options)
    -> Gives<> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::gather, options, [&](const Group& group, Operation& operation) {
    expect_blocks_offered(group, operation, options);
    operation.input = readable(mine, size, "the input");
    if (set_root(operation, group, root))
      operation.output = writable(all, checked_product(size, group.size()), "the output");
    expect_separate_or_own_part(operation.input, operation.output, root * size);
    return plan_even_blocks(operation, size, options);
  });
}

template <Mode mode>
auto Calls<mode>::gatherv(const void* mine, std::size_t size, const Allocator& allocate, int root,
                          const CallOptions& options) -> Gives<Sizes> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::gatherv, options, [&](const Group& group, Operation& operation) {
    expect_blocks_offered(group, operation, options);
    operation.input = readable(mine, size, "the input");
    UnevenCall steps(options, operation);
    if (set_root(operation, group, root)) steps.receive_into(allocate);
    return steps;
  });
}

template <Mode mode>
auto Calls<mode>::scatter(const void* all, void* output, std::size_t size, int root, const CallOptions& options)
    -> Gives<> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::scatter, options, [&](const Group& group, Operation& operation) {
    expect_blocks_offered(group, operation, options);
    if (set_root(operation, group, root))
      operation.input = readable(all, checked_product(size, group.size()), "the input");
    operation.output = writable(output, size, "the output");
    expect_separate_or_own_part(operation.output, operation.input, root * size);
    return plan_even_blocks(operation, size, options);
  });
}

template <Mode mode>
auto Calls<mode>::scatterv(const void* all, const Sizes& sizes, const Allocator& allocate, int root,
                           const CallOptions& options) -> Gives<Sizes> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::scatterv, options, [&](const Group& group, Operation& operation) {
    UnevenCall steps = plan_scatterv(group, operation, all, sizes, root, options);
    steps.receive_into(allocate);
    return steps;
  });
}

template <Mode mode>
auto Calls<mode>::scatterv(const void* all, const Sizes& sizes, void* output, std::size_t size, int root,
                           const CallOptions& options) -> Gives<> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::scatterv, options, [&](const Group& group, Operation& operation) {
    UnevenCall steps = plan_scatterv(group, operation, all, sizes, root, options);
    const std::span<std::byte> room = writable(output, size, "the output");
    if (root == group.rank()) {
      if (size != sizes[root]) {
        reject_argument(
            fmt::format("the output has {} bytes; expected this rank's own block of {}", size, sizes[root]));
      }
      expect_separate_or_own_part(room, operation.input, checked_sum(Counts(sizes).first(root)));
    }
    Sizes by_rank(group.size());
    by_rank[root] = size;
    steps.receive_into(room, std::move(by_rank));
    return without_sizes(std::move(steps));
  });
}

template <Mode mode>
auto Calls<mode>::alltoall(const void* input, void* output, std::size_t size, const CallOptions& options) -> Gives<> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::alltoall, options, [&](const Group& group, Operation& operation) {
    expect_blocks_offered(group, operation, options);
    operation.input = readable(input, checked_product(size, group.size()), "the input");
    operation.output = writable(output, operation.input.size(), "the output");
    expect_separate(operation.input, operation.output);
    return plan_even_blocks(operation, size, options);
  });
}

template <Mode mode>
auto Calls<mode>::alltoallv(const void* input, const Sizes& sizes, const Allocator& allocate,
                            const CallOptions& options) -> Gives<Sizes> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::alltoallv, options, [&](const Group& group, Operation& operation) {
    UnevenCall steps = plan_alltoallv(group, operation, input, sizes, options);
    steps.receive_into(allocate);
    return steps;
  });
}

template <Mode mode>
auto Calls<mode>::alltoallv(const void* input, const Sizes& sizes, void* output, const Sizes& output_sizes,
                            const CallOptions& options) -> Gives<> {
  using namespace detail;
  return submit<mode>(handle_, CallKind::alltoallv, options, [&](const Group& group, Operation& operation) {
    UnevenCall steps = plan_alltoallv(group, operation, input, sizes, options);
    expect_one_count_per_rank(output_sizes, group.size(), "the output's counts");
    const std::span<std::byte> room = writable(output, checked_sum(output_sizes), "the output");
    expect_separate(operation.input, room);
    if (sizes[group.rank()] != output_sizes[group.rank()]) {
      reject_argument(fmt::format("this rank sends itself {} bytes, but expects {} from itself", sizes[group.rank()],
                                  output_sizes[group.rank()]));
    }
    steps.receive_into(room, output_sizes);
    return without_sizes(std::move(steps));
  });
}

}  // namespace rallypoint
