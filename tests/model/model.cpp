#include "tests/model/model.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <numeric>
#include <span>
#include <tuple>
#include <type_traits>

#include "tests/model/elements.hpp"

namespace rallypoint::model {
namespace {

/// One collective's calls, in the order of the group's ranks.
using Parts = std::span<const Call>;

template <class T>
T combine(T left, T right, Op op) {
  if (op == Op::max) return std::max(left, right);
  if (op == Op::min) return std::min(left, right);
  if constexpr (std::is_floating_point_v<T>) {
    return op == Op::product ? left * right : left + right;
  } else {
    const auto one = static_cast<std::uint64_t>(left);
    const auto other = static_cast<std::uint64_t>(right);
    if (op == Op::bit_and) return static_cast<T>(one & other);
    if (op == Op::bit_or) return static_cast<T>(one | other);
    if (op == Op::bit_xor) return static_cast<T>(one ^ other);
    return static_cast<T>(op == Op::product ? one * other : one + other);
  }
}

Bytes reduction_of(Parts parts) {
  const Call& first = parts.front();
  Bytes result(first.input.size());
  with_type(first.type, [&]<class T>(T value) {
    for (std::size_t at = 0; at < result.size(); at += sizeof value) {
      std::memcpy(&value, &first.input[at], sizeof value);
      for (const Call& part : parts.subspan(1)) {
        T next{};
        std::memcpy(&next, &part.input[at], sizeof next);
        value = combine(value, next, first.op);
      }
      if (first.op == Op::mean) value /= static_cast<T>(parts.size());
      std::memcpy(&result[at], &value, sizeof value);
    }
  });
  return result;
}

/// The block for `rank` of `whole`, which is divided as the input of `call` is.
Bytes block_of(const Bytes& whole, const Call& call, std::size_t rank, std::size_t ranks) {
  const Sizes blocks = call.blocks.empty() ? Sizes(ranks, whole.size() / ranks) : call.blocks;
  const std::byte* const begin = whole.data() + std::reduce(blocks.data(), &blocks[rank]);
  return {begin, begin + blocks[rank]};
}

struct Expected {
  Bytes output{};
  Sizes sizes{};

  void append(const Bytes& block) {
    output.insert(output.end(), block.begin(), block.end());
    sizes.push_back(block.size());
  }
};

Expected expected_of(Parts parts, std::size_t rank, const Bytes& reduced) {
  const Call& mine = parts[rank];
  const Call& root = parts[mine.peer];
  Expected expected;
  switch (mine.kind) {
    case Kind::allreduce:
    case Kind::allreduce_list:
      return {reduced};
    case Kind::reduce:
      return {&mine == &root ? reduced : mine.input};
    case Kind::reduce_scatter:
      return {block_of(reduced, mine, rank, parts.size())};
    case Kind::broadcast:
    case Kind::broadcast_list:
      return {root.input};
    case Kind::gather:
    case Kind::gatherv:
      if (&mine != &root) break;
      [[fallthrough]];
    case Kind::allgather:
    case Kind::allgatherv:
      for (const Call& part : parts) expected.append(part.input);
      break;
    case Kind::scatter:
    case Kind::scatterv:
      expected.append(block_of(root.input, root, rank, parts.size()));
      break;
    case Kind::alltoall:
    case Kind::alltoallv:
      for (const Call& part : parts) expected.append(block_of(part.input, part, rank, parts.size()));
      break;
    case Kind::allreducev:
      for (const Call& part : parts) add_bytes(expected.output, part.input);
      break;
    default:
      break;
  }
  return expected;
}

/// Empty if they are equal.
std::string difference(const Bytes& actual, const Bytes& expected) {
  if (actual.size() != expected.size()) return fmt::format("gave {} bytes, not {}", actual.size(), expected.size());
  if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0) return {};
  const auto [ours, theirs] = std::ranges::mismatch(actual, expected);
  return fmt::format("gave {:#x} at byte {}, not {:#x}", static_cast<int>(*ours), ours - actual.begin(),
                     static_cast<int>(*theirs));
}

class Judge {
 public:
  explicit Judge(const Program& program) : program_(program) {
    for (const Call& call : program.calls) {
      if (call.sends()) sent_[{call.group, rank_of(call), call.peer, call.tag}].push_back(&call);
    }
  }

  /// Takes the calls in the program's order. Empty if the result is right.
  std::string objection_to(const Call& call, const Result& result) {
    if (!result.has_ended) return "never ended";
    if (result.did_damage) return "wrote outside its output";
    if (call.receives()) return judge_receive(call, result);
    if (call.kind == Kind::split || call.kind == Kind::subgroup) return judge_group(call, result);
    if (call.kind == Kind::send || call.kind == Kind::leave) return {};
    return judge_collective(call, result);
  }

 private:
  [[nodiscard]] int rank_of(const Call& call) const { return program_.groups[call.group].rank_of(call.caller); }

  /// Which sender a receive from any source takes is open. It must then have that sender's oldest message.
  std::string judge_receive(const Call& call, const Result& result) {
    std::deque<const Call*>& waiting = sent_[{call.group, result.rank, rank_of(call), call.tag}];
    if (waiting.empty() || (call.source != none && call.source != result.rank)) {
      return fmt::format("gave the source {}", result.rank);
    }
    const Call& send = *waiting.front();
    waiting.pop_front();
    return difference(result.output, send.input);
  }

  [[nodiscard]] std::string judge_group(const Call& call, const Result& result) const {
    const Group expected = call.made == none ? Group{} : program_.groups[call.made];
    if (result.members == expected.members && (call.made == none || result.rank == expected.rank_of(call.caller))) {
      return {};
    }
    return fmt::format("gave rank {} in {}", result.rank, result.members);
  }

  std::string judge_collective(const Call& call, const Result& result) {
    const int rank = rank_of(call);
    const Parts parts(&call - rank, program_.groups[call.group].members.size());
    if (rank == 0 && call.kind <= Kind::reduce_scatter) reduced_ = reduction_of(parts);
    const Expected expected = expected_of(parts, rank, reduced_);
    if (result.sizes && *result.sizes != expected.sizes) {
      return fmt::format("gave the sizes {}, not {}", *result.sizes, expected.sizes);
    }
    return difference(result.output, expected.output);
  }

  const Program& program_;
  /// By group, sender, receiver and tag.
  std::map<std::tuple<int, int, int, int>, std::deque<const Call*>> sent_;
  Bytes reduced_;
};

}  // namespace

std::vector<int> members_of_color(const std::vector<Call>& parts, int color) {
  std::multimap<int, int> by_key;
  for (int rank = 0; const Call& part : parts) {
    if (part.color == color) by_key.emplace(part.key.value_or(rank), part.caller);
    ++rank;
  }
  std::vector<int> members;
  members.reserve(by_key.size());
  for (const auto& [key, member] : by_key) members.push_back(member);
  return members;
}

void add_bytes(Bytes& value, const Bytes& next) {
  value.resize(std::max(value.size(), next.size()));
  for (std::size_t i = 0; i < next.size(); ++i) {
    value[i] = static_cast<std::byte>(static_cast<int>(value[i]) + static_cast<int>(next[i]));
  }
}

std::optional<std::string> find_violation(const Program& program, const std::vector<Result>& results) {
  Judge judge(program);
  for (std::size_t index = 0; index < program.calls.size(); ++index) {
    const Call& call = program.calls[index];
    const std::string objection = judge.objection_to(call, results[index]);
    if (!objection.empty()) return fmt::format("#{} on rank {} ({}) {}", index, call.caller, describe(call), objection);
  }
  return {};
}

}  // namespace rallypoint::model
