#include <fmt/format.h>
#include <rallypoint/worker.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>

#include "common/base/data_type.hpp"
#include "common/base/hash.hpp"
#include "worker/api/communicator_state.hpp"
#include "worker/api/data_layout.hpp"
#include "worker/algorithms/allgatherv_sizes.hpp"

namespace rallypoint {
namespace {

using Counts = std::span<const std::size_t>;

[[noreturn]] void reject_reduction(DataType type, Op op) {
  if (!is_valid(type)) {
    reject_argument(fmt::format(
        "type is {}; expected one of float16, bfloat16, float32, float64, long_double, int8 to int64, uint8 to uint64",
        static_cast<int>(type)));
  }
  const std::string given = is_valid(op) ? std::string(to_string(op)) : std::to_string(static_cast<int>(op));
  reject_argument(fmt::format("operator is {}; for {} expected one of max, min, sum, {}", given, to_string(type),
                              is_float(type) ? "mean" : "bit_and, bit_or, bit_xor"));
}

void expect_reduction(DataType type, Op op) {
  if (!is_valid(type) || !is_valid(op) || !applies_to(op, type)) reject_reduction(type, op);
}

std::size_t checked_product(std::size_t count, std::size_t size) {
  std::size_t product = 0;
  if (__builtin_mul_overflow(count, size, &product)) {
    reject_argument(fmt::format("count is {}, which no memory holds; is it negative?", count));
  }
  return product;
}

std::size_t checked_sum(Counts counts) {
  std::size_t sum = 0;
  for (const std::size_t count : counts) {
    if (__builtin_add_overflow(sum, count, &sum)) reject_argument("the counts add up to more than any memory holds");
  }
  return sum;
}

std::span<const std::byte> readable(const void* data, std::size_t size, std::string_view name) {
  expect_memory(data, size, name);
  return {static_cast<const std::byte*>(data), size};
}

std::span<std::byte> writable(void* data, std::size_t size, std::string_view name) {
  expect_memory(data, size, name);
  return {static_cast<std::byte*>(data), size};
}

std::span<std::byte> bytes_of(const Buffer& buffer) {
  return writable(buffer.data, checked_product(buffer.count, size_of(buffer.type)), "the buffer");
}

bool overlap(std::span<const std::byte> one, std::span<const std::byte> other) {
  const std::less<> before;
  return !one.empty() && !other.empty() && before(one.data(), other.data() + other.size()) &&
         before(other.data(), one.data() + one.size());
}

void describe_allreduce(Operation& operation, const Buffer& buffer, Op op) {
  operation.output = bytes_of(buffer);
  operation.call.count = buffer.count;
  operation.call.type = buffer.type;
  operation.call.op = op;
}

/// Checks the list, and hashes it.
std::uint64_t shape_of(const std::vector<Buffer>& buffers, Op op) {
  std::uint64_t shape = 1;
  for (const Buffer& buffer : buffers) {
    expect_reduction(buffer.type, op);
    shape = mix(mix(shape, bytes_of(buffer).size()), static_cast<std::uint64_t>(buffer.type));
  }
  return shape;
}

// Device buffers are reduced where they lie, so shared elements would be reduced twice.
void expect_disjoint(const std::vector<Buffer>& buffers) {
  std::vector<std::span<const std::byte>> spans;
  for (const Buffer& buffer : buffers) {
    if (buffer.count != 0) spans.emplace_back(bytes_of(buffer));
  }
  std::ranges::sort(spans, {}, [](std::span<const std::byte> span) { return span.data(); });
  if (std::ranges::adjacent_find(spans, overlap) != spans.end()) {
    reject_argument("two device buffers in the list overlap; give each element once");
  }
}

/// Calls `visit(bytes, offset)` for each buffer of `type`, as if they lay end to end. Returns their total size.
std::size_t for_each_packed(const std::vector<Buffer>& buffers, DataType type, const auto& visit) {
  std::size_t offset = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.type != type) continue;
    const std::span<std::byte> bytes = bytes_of(buffer);
    visit(bytes, offset);
    offset = checked_sum(std::array{offset, bytes.size()});
  }
  return offset;
}

void expect_allocator(const auto& allocate) {
  if (!allocate) reject_argument("allocate is empty; expected a function that returns room for the result");
}

void expect_one_count_per_rank(Counts counts, std::size_t ranks) {
  if (counts.size() != ranks) {
    reject_argument(fmt::format("counts has {} entries; expected {}, one for each rank", counts.size(), ranks));
  }
}

}  // namespace

void Communicator::allreduce(void* data, std::size_t count, DataType type, Op op, const CallOptions& options) {
  const State::CallGuard self(state());
  expect_reduction(type, op);
  Operation& operation = self->start(CallKind::allreduce, options);
  describe_allreduce(operation, {data, count, type}, op);
  state_layout(operation.call, options.layout);
  self->perform(options.cuda);
}

void Communicator::allreduce(const std::vector<Buffer>& buffers, Op op, const CallOptions& options) {
  const State::CallGuard self(state());
  const std::uint64_t shape = shape_of(buffers, op);
  const ListLayout layout(buffers, options.layout);
  const auto reduce = [&](const Buffer& buffer) {
    expect_reduction(buffer.type, op);
    Operation& operation = self->start(CallKind::allreduce, options);
    describe_allreduce(operation, buffer, op);
    operation.call.shape = shape;
    layout.state_in(operation.call);
    self->perform(options.cuda);
  };
  if (buffers.empty()) return reduce({.type = is_bitwise(op) ? DataType::uint8 : DataType::float32});
  if (options.cuda) {
    expect_disjoint(buffers);
    Operation& operation = self->start(CallKind::allreduce, options);
    operation.call.op = op;
    operation.call.shape = shape;
    layout.state_in(operation.call);
    return self->devices.allreduce_list(operation, buffers, *options.cuda);
  }
  if (buffers.size() == 1) return reduce(buffers.front());

  unsigned types = 0;
  for (const Buffer& buffer : buffers) types |= 1U << static_cast<unsigned>(buffer.type);
  for (; types != 0; types &= types - 1) {
    const auto type = static_cast<DataType>(std::countr_zero(types));
    const std::size_t size = for_each_packed(buffers, type, [](auto, auto) {});
    std::byte* const packed = self->staging(size);
    for_each_packed(buffers, type, [&](auto bytes, auto at) { std::copy_n(bytes.data(), bytes.size(), packed + at); });
    reduce({packed, size / size_of(type), type});
    for_each_packed(buffers, type, [&](auto bytes, auto at) { std::copy_n(packed + at, bytes.size(), bytes.data()); });
  }
}

void Communicator::broadcast(void* data, std::size_t size, int root, const CallOptions& options) {
  const State::CallGuard self(state());
  const int last_rank = self->membership().world_size - 1;
  if (root < 0 || root > last_rank) {
    reject_argument(fmt::format("root is {}; expected a rank from 0 to {}", root, last_rank));
  }
  Operation& operation = self->start(CallKind::broadcast, options);
  operation.output = writable(data, size, "the buffer");
  operation.call.count = size;
  operation.call.root = root;
  state_layout(operation.call, options.layout);
  self->perform(options.cuda);
}

void Communicator::allgather(const void* mine, std::size_t size, void* all, const CallOptions& options) {
  const State::CallGuard self(state());
  Operation& operation = self->start(CallKind::allgather, options);
  operation.input = readable(mine, size, "the input");
  operation.output = writable(all, checked_product(size, self->ranks()), "the output");
  if (overlap(operation.input, operation.output) && mine != operation.output.data() + self->rank() * size) {
    reject_argument(
        "the input overlaps the output; expected separate memory, or exactly this rank's part of the output");
  }
  operation.call.count = size;
  state_layout(operation.call, options.layout);
  self->perform(options.cuda);
}

std::vector<std::size_t> Communicator::State::allgatherv(std::span<const std::byte> mine, const auto& allocate,
                                                         StatedLayout* others_layout, const CallOptions& options) {
  if (options.layout.type.size() > max_layout_bytes || options.layout.shape.size() > max_layout_bytes) {
    reject_argument(fmt::format("the layout's type or shape is too long; expected at most {} bytes", max_layout_bytes));
  }
  if (options.layout.row_size != 0 && mine.size() % options.layout.row_size != 0) {
    reject_argument(fmt::format("the input has {} bytes; expected a multiple of the layout's row_size, {}", mine.size(),
                                options.layout.row_size));
  }
  std::vector<std::size_t> sizes;
  const std::function<void*(std::size_t)> checked_allocate = [&](std::size_t total) {
    // No rank can complete the gather that follows without this one, so all fail.
    if (others_layout == nullptr || others_layout->type.empty()) {
      if (const auto failure = find_partial_row(sizes, options.layout, membership().rank))
        raise(backend->fail(*failure));
    }
    void* const room = allocate(total);
    if (room == nullptr && total != 0) throw Error(ErrorCode::system, fmt::format("no memory for {} bytes", total));
    return room;
  };
  Operation& operation = start(CallKind::allgatherv, options);
  operation.input = mine;
  operation.allocate = &checked_allocate;
  operation.sizes = &sizes;
  operation.layout = &options.layout;
  operation.others_layout = others_layout;
  state_layout(operation.call, options.layout);
  perform(options.cuda);
  return sizes;
}

std::vector<std::size_t> Communicator::allgatherv(const void* mine, std::size_t size,
                                                  const std::function<void*(std::size_t)>& allocate,
                                                  const CallOptions& options) {
  const State::CallGuard self(state());
  expect_allocator(allocate);
  return self->allgatherv(readable(mine, size, "the input"), allocate, nullptr, options);
}

std::vector<std::size_t> Communicator::allgatherv(const void* mine, std::size_t size,
                                                  const std::function<void*(std::size_t, const Layout&)>& allocate,
                                                  const CallOptions& options) {
  const State::CallGuard self(state());
  expect_allocator(allocate);
  const bool asks = options.layout.type.empty() && options.layout.shape.empty();
  StatedLayout others;
  const auto allocate_with_layout = [&](std::size_t total) {
    return allocate(total, asks ? Layout{others.type, others.shape} : options.layout);
  };
  return self->allgatherv(readable(mine, size, "the input"), allocate_with_layout, asks ? &others : nullptr, options);
}

void Communicator::State::reduce_scatter(const void* input, const Buffer& output, Counts counts, Op op,
                                         const CallOptions& options) {
  expect_reduction(output.type, op);
  Operation& operation = start(CallKind::reduce_scatter, options);
  operation.call.count = counts.empty() ? checked_product(output.count, ranks()) : checked_sum(counts);
  operation.call.type = output.type;
  operation.call.op = op;
  for (const std::size_t count : counts) operation.call.shape = mix(operation.call.shape + 1, count);
  state_layout(operation.call, options.layout);
  operation.counts = counts;
  operation.input = readable(input, checked_product(operation.call.count, size_of(output.type)), "the input");
  const std::span<std::byte> result = writable(output.data, output.count * size_of(output.type), "the output");
  operation.output = result;
  if (!overlap(operation.input, result)) return perform(options.cuda);

  if (options.cuda) {
    const std::size_t before = counts.empty() ? rank() * output.count : checked_sum(counts.first(rank()));
    if (result.data() == operation.input.data() + before * size_of(output.type)) return perform(options.cuda);
    reject_argument("the output overlaps the input; on a device it must be separate, or exactly this rank's block");
  }
  // The result would overwrite input that has yet to be sent.
  operation.output = {staging(result.size()), result.size()};
  perform();
  std::ranges::copy(operation.output, result.begin());
}

void Communicator::reduce_scatter(const void* input, void* output, std::size_t count, DataType type, Op op,
                                  const CallOptions& options) {
  const State::CallGuard self(state());
  self->reduce_scatter(input, {output, count, type}, {}, op, options);
}

void Communicator::reduce_scatter(const void* input, void* output, const std::vector<std::size_t>& counts,
                                  DataType type, Op op, const CallOptions& options) {
  const State::CallGuard self(state());
  expect_one_count_per_rank(counts, self->ranks());
  // Equal counts are the same call as equal blocks, whichever way another rank wrote it.
  const bool are_equal = std::ranges::adjacent_find(counts, std::not_equal_to{}) == counts.end();
  self->reduce_scatter(input, {output, counts[self->rank()], type}, are_equal ? Counts{} : counts, op, options);
}

void Communicator::allreducev(Bytes& value, const Merge& merge, const CallOptions& options) {
  const State::CallGuard self(state());
  expect_host(options);
  if (!merge) reject_argument("merge is empty; expected a function that folds one value into another");
  Operation& operation = self->start(CallKind::allreducev, options);
  operation.value = &value;
  operation.merge = &merge;
  state_layout(operation.call, options.layout);
  self->perform();
}

void Communicator::barrier(const CallOptions& options) {
  const State::CallGuard self(state());
  self->start(CallKind::barrier, options);
  self->perform();
}

std::size_t Communicator::size_in_bytes(std::size_t count, std::size_t element_size) {
  return checked_product(count, element_size);
}

void Communicator::expect_host(const CallOptions& options) {
  if (options.cuda) reject_argument("this call works on host memory only; leave out its cuda option");
}

void Communicator::expect_blocks(std::size_t input_count, std::size_t output_count,
                                 const std::vector<std::size_t>* counts) const {
  const State& self = state();
  if (counts != nullptr) expect_one_count_per_rank(*counts, self.ranks());
  const std::size_t own = counts != nullptr ? (*counts)[self.rank()] : output_count;
  const std::size_t total = counts != nullptr ? checked_sum(*counts) : checked_product(own, self.ranks());
  if (input_count != total || output_count != own) {
    reject_argument(fmt::format("the input has {} elements and the output {}; expected {} and {}, for {} ranks",
                                input_count, output_count, total, own, self.ranks()));
  }
}

void Communicator::expect_whole_elements(std::size_t row_size, std::size_t element_size) {
  if (row_size % element_size == 0) return;
  reject_argument(
      fmt::format("the layout's row_size is {}; expected a multiple of an element's {} bytes", row_size, element_size));
}

}  // namespace rallypoint
