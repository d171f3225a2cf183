#include "worker/api/uneven_call.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "worker/algorithms/allgatherv_sizes.hpp"
#include "worker/api/data_layout.hpp"
#include "worker/group/worker.hpp"

namespace rallypoint::detail {

UnevenCall::UnevenCall(const CallOptions& options, Operation& operation, Sizes sizes_sent)
    : row_size_(options.layout.row_size), cuda_(options.cuda), sizes_sent_(std::move(sizes_sent)) {
  if (options.layout.type.size() > max_layout_bytes || options.layout.shape.size() > max_layout_bytes) {
    reject_argument(fmt::format("the layout's type or shape is too long; expected at most {} bytes", max_layout_bytes));
  }
  layout_ = {std::string(options.layout.type), std::string(options.layout.shape)};
  const auto expect_whole_rows = [this](std::size_t size, std::string_view name) {
    if (row_size_ == 0 || size % row_size_ == 0) return;
    reject_argument(
        fmt::format("{} has {} bytes; expected a multiple of the layout's row_size, {}", name, size, row_size_));
  };
  expect_whole_rows(operation.input.size(), "the input");
  for (const std::size_t size : sizes_sent_) expect_whole_rows(size, "a block of the input");
  state_layout(operation.call, options.layout);
}

void UnevenCall::receive_into(const Allocator& allocate) {
  if (!allocate.by_size && !allocate.by_layout) {
    reject_argument("allocate is empty; expected a function that returns room for the result");
  }
  allocate_ = allocate;
}

void UnevenCall::receive_into(std::span<std::byte> output, Sizes sizes) {
  output_ = output;
  known_sizes_ = std::move(sizes);
}

void UnevenCall::expect_known_sizes(Group& group, const Call& call, const Sizes& found) const {
  const auto [expected, odd] = std::ranges::mismatch(known_sizes_, found);
  if (expected == known_sizes_.end()) return;
  Backend& backend = group.worker().backend();
  const int sender = group.world_rank(static_cast<int>(odd - found.begin()));
  raise(backend.fail(
      blame(ErrorCode::mismatch, backend.who(),
            fmt::format("expects {} bytes from {} in call {} of {}, {}, but that rank sends {}; the counts "
                        "of each sender and its receiver must agree",
                        *expected, describe(backend.identify(sender)), call.number, describe(group.identity()),
                        describe(call), *odd),
            sender)));
}

UnevenCall::Sizes UnevenCall::operator()(Group& group, Operation& operation) const {
  const Layout own{layout_.type, layout_.shape, row_size_};
  const bool asks = allocate_.by_layout && own.type.empty() && own.shape.empty();
  StatedLayout others;
  Sizes sizes;
  // No rank can complete the step that follows without this one, so a refusal here fails the call on all.
  const std::function<void*(std::size_t)> allocate = [&](std::size_t total) -> void* {
    expect_known_sizes(group, operation.call, sizes);
    if (!known_sizes_.empty()) return output_.data();
    if (const auto failure =
            others.type.empty() ? find_partial_row(operation.call.kind, sizes, own, group) : std::nullopt) {
      raise(group.worker().backend().fail(*failure));
    }
    void* const room = allocate_.by_size ? allocate_.by_size(total)
                                         : allocate_.by_layout(total, asks ? Layout{others.type, others.shape} : own);
    if (room == nullptr && total != 0) throw Error(ErrorCode::system, fmt::format("no memory for {} bytes", total));
    return room;
  };
  operation.counts = sizes_sent_;
  operation.allocate = &allocate;
  operation.sizes = &sizes;
  operation.layout = &own;
  operation.others_layout = asks ? &others : nullptr;
  group.run(operation, cuda_);
  if (operation.call.kind == CallKind::scatterv) return {sizes.at(operation.call.root)};
  return operation.call.kind == CallKind::gatherv && operation.call.root != group.rank() ? Sizes{} : sizes;
}

}  // namespace rallypoint::detail
