#include "worker/algorithms/allgatherv_sizes.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "common/base/failure.hpp"

namespace rallypoint::detail {
namespace {

/// No memory is large enough for a size to use this bit.
constexpr std::uint64_t asks_for_layout = std::uint64_t{1} << 63U;

// In a federation the numbers are another party's.
[[noreturn]] void reject_sizes() {
  throw Error(ErrorCode::mismatch, "the sizes in an allgatherv are impossible; check that all ranks run one release");
}

StatedLayout first_stated(const Layout& own, std::size_t rank, std::size_t ranks, const SumWords& sum) {
  const std::array<std::string_view, 2> texts{own.type, own.shape};
  std::vector<std::uint64_t> all_lengths(texts.size() * ranks);
  for (std::size_t text = 0; text < texts.size(); ++text) all_lengths[text * ranks + rank] = texts[text].size();
  sum(all_lengths);

  std::array<std::size_t, 2> lengths{};
  std::string joined;
  for (std::size_t text = 0; text < texts.size(); ++text) {
    const std::span by_rank = std::span(all_lengths).subspan(text * ranks, ranks);
    const auto first = std::ranges::find_if(by_rank, [](std::uint64_t length) { return length != 0; });
    if (first == by_rank.end()) continue;
    if (*first > max_layout_bytes) reject_sizes();
    lengths[text] = *first;
    if (&*first == &by_rank[rank]) joined += texts[text];
    joined.resize(lengths[0] + lengths[1]);
  }
  if (joined.empty()) return {};

  std::vector<std::uint64_t> words((joined.size() + sizeof(std::uint64_t) - 1) / sizeof(std::uint64_t));
  char* const letters = reinterpret_cast<char*>(words.data());
  std::ranges::copy(joined, letters);
  sum(words);
  return {{letters, lengths[0]}, {letters + lengths[0], lengths[1]}};
}

}  // namespace

void share_layout(const Operation& operation, int rank, int world_size, const SumWords& sum) {
  StatedLayout stated = first_stated(operation.layout != nullptr ? *operation.layout : Layout{}, rank, world_size, sum);
  if (operation.others_layout != nullptr) *operation.others_layout = std::move(stated);
}

std::span<std::byte> exchange_sizes(const Operation& operation, int rank, int world_size, const SumWords& sum) {
  const auto own = static_cast<std::size_t>(rank);
  std::vector<std::size_t>& sizes = *operation.sizes;
  sizes.assign(static_cast<std::size_t>(world_size), 0);
  sizes[own] = operation.input.size() | (operation.others_layout != nullptr ? asks_for_layout : 0);
  sum(sizes);

  bool is_asked_for = false;
  std::size_t total = 0;
  for (std::size_t& size : sizes) {
    is_asked_for |= size >= asks_for_layout;
    size &= ~asks_for_layout;
    total += size;
    if (total >= asks_for_layout) reject_sizes();
  }
  if (sizes[own] != operation.input.size()) reject_sizes();
  if (is_asked_for) share_layout(operation, rank, world_size, sum);
  return {static_cast<std::byte*>((*operation.allocate)(total)), total};
}

}  // namespace rallypoint::detail
