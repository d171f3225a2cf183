#include <fmt/format.h>
#include <rallypoint/calls.hpp>

#include <utility>

#include "worker/api/message_calls.hpp"
#include "worker/api/moving_calls.hpp"
#include "worker/api/reducing_calls.hpp"

namespace rallypoint {

using namespace detail;

template <Mode mode>
std::size_t Calls<mode>::size_in_bytes(std::size_t count, std::size_t element_size) {
  return checked_product(count, element_size);
}

template <Mode mode>
bool Calls<mode>::is_root(int root) const {
  return existing(handle_).group->rank() == root;
}

template <Mode mode>
void Calls<mode>::expect_blocks(std::size_t input_count, std::size_t output_count, const Sizes* counts) const {
  const Group& group = *existing(handle_).group;
  if (counts != nullptr) expect_one_count_per_rank(*counts, group.size());
  const std::size_t own = counts != nullptr ? (*counts)[group.rank()] : output_count;
  const std::size_t total = counts != nullptr ? checked_sum(*counts) : checked_product(own, group.size());
  if (input_count != total || output_count != own) {
    reject_argument(fmt::format("the input has {} elements and the output {}; expected {} and {}, for {} ranks",
                                input_count, output_count, total, own, group.size()));
  }
}

template <Mode mode>
std::size_t Calls<mode>::block_of(std::size_t input_count, std::size_t output_count) const {
  const auto ranks = static_cast<std::size_t>(existing(handle_).group->size());
  if (input_count != output_count || input_count % ranks != 0) {
    reject_argument(fmt::format("the input has {} elements and the output {}; expected the same multiple of {} ranks",
                                input_count, output_count, ranks));
  }
  return input_count / ranks;
}

template <Mode mode>
auto Calls<mode>::sizes_in_bytes(const Sizes& counts, std::size_t element_size, std::size_t total,
                                 const char* name) const -> Sizes {
  expect_one_count_per_rank(counts, existing(handle_).group->size());
  if (const std::size_t sum = checked_sum(counts); sum != total) {
    reject_argument(fmt::format("the counts add up to {}, but {} has {} elements", sum, name, total));
  }
  Sizes sizes = counts;
  for (std::size_t& size : sizes) size *= element_size;
  return sizes;
}

template class Calls<Mode::blocking>;
template class Calls<Mode::async>;

}  // namespace rallypoint
