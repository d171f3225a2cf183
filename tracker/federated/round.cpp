#include "tracker/federated/round.hpp"

#include <fmt/format.h>

#include <span>
#include <utility>
#include <vector>

#include "common/base/data_type.hpp"
#include "common/federated/messages.hpp"
#include "common/reduce/reduce.hpp"
#include "common/reduce/short_float_sum.hpp"

namespace rallypoint::detail::federated {
namespace {

using rpc::Method;

bool are_alike(const Contribution& one, const Contribution& other) {
  const auto shape = [](const rpc::Message& message) {
    const bool has_equal_parts = message.method == Method::allreduce || message.method == Method::allgather;
    return std::tuple(message.method, message.data_type, message.operation, message.root,
                      has_equal_parts ? message.payload.size() : 0);
  };
  return signature(one.call) == signature(other.call) && shape(one.message) == shape(other.message);
}

/// Leaves the result in rank 0's payload.
void reduce_payloads(Round& round) {
  rpc::Message& first = round.contributions.begin()->second.message;
  const auto type = static_cast<DataType>(first.data_type);
  const auto op = static_cast<Op>(first.operation);
  const std::size_t count = first.payload.size() / size_of(type);
  auto* const total = reinterpret_cast<std::byte*>(first.payload.data());
  std::vector<const std::byte*> terms;
  terms.reserve(round.contributions.size());
  for (const auto& [rank, contribution] : round.contributions) {
    terms.push_back(reinterpret_cast<const std::byte*>(contribution.message.payload.data()));
  }
  const auto parties = static_cast<int>(terms.size());
  if (ShortFloatSum::covers(type, op)) return ShortFloatSum(type, op, parties).add_all(total, terms, count);
  for (const std::byte* const term : std::span(terms).subspan(1)) reduce_kernel(type, op)(total, total, term, count);
  if (op == Op::mean) divide(total, count, type, parties);
}

std::string combine(Round& round) {
  rpc::Message& first = round.contributions.begin()->second.message;
  if (first.method == Method::broadcast) return std::move(round.contributions.at(first.root).message.payload);
  const bool is_gather = first.method != Method::allreduce;
  is_gather ? first.payload.reserve(round.result_bytes()) : reduce_payloads(round);
  for (auto& [rank, contribution] : round.contributions) {
    if (rank == 0) continue;
    // Each answer takes a copy of the result, so the parts go first.
    const std::string part = std::move(contribution.message.payload);
    if (is_gather) first.payload += part;
  }
  return std::move(first.payload);
}

}  // namespace

std::optional<std::string> find_flaw(const rpc::Message& message, int world_size) {
  if (message.payload.size() > max_payload_bytes) {
    return fmt::format("sent {} bytes at once; the limit is {}", message.payload.size(), max_payload_bytes);
  }
  if (message.method == Method::broadcast && (message.root < 0 || message.root >= world_size)) {
    return fmt::format("sent a broadcast from root {}; the ranks are 0 to {}", message.root, world_size - 1);
  }
  if (message.method != Method::allreduce) return {};
  const auto type = static_cast<DataType>(message.data_type);
  const auto op = static_cast<Op>(message.operation);
  if (!is_valid(type) || !is_valid(op) || !applies_to(op, type)) {
    return fmt::format(
        "sent an allreduce of data_type {} with reduce_operation {}; the types are 0 to 12, the operations are 0 to 7, "
        "the bitwise ones take integers, and the mean takes floats",
        message.data_type, message.operation);
  }
  if (message.payload.size() % size_of(type) != 0) {
    return fmt::format("sent {} bytes as {}; send whole elements", message.payload.size(), to_string(type));
  }
  return {};
}

Call implied_call(const rpc::Message& message) {
  Call call{.number = message.sequence + 1, .kind = CallKind::allgatherv};
  if (message.method == Method::allreduce) {
    call.kind = CallKind::allreduce;
    call.type = static_cast<DataType>(message.data_type);
    call.op = static_cast<Op>(message.operation);
    call.count = message.payload.size() / size_of(call.type);
  } else if (message.method == Method::allgather) {
    call.kind = CallKind::allgather;
    call.count = message.payload.size();
  } else if (message.method == Method::broadcast) {
    call.kind = CallKind::broadcast;  // Without a count, which only the root reveals.
    call.root = message.root;
  }
  return call;
}

void Round::add(Contribution contribution, Instant now) {
  const bool agrees = contributions.empty() || (are_alike(contribution, contributions.begin()->second) &&
                                                contribution.call.claims.agrees_with(claims));
  if (!disagrees_since && !agrees) disagrees_since = now;
  claims.adopt(contribution.call.claims);
  const int rank = contribution.message.rank;
  contributions.emplace(rank, std::move(contribution));
}

std::size_t Round::result_bytes() const {
  const rpc::Message& first = contributions.begin()->second.message;
  if (first.method == Method::allreduce) return first.payload.size();
  if (first.method == Method::broadcast) return contributions.at(first.root).message.payload.size();
  std::size_t total = 0;
  for (const auto& [rank, contribution] : contributions) total += contribution.message.payload.size();
  return total;
}

void Round::complete() {
  rpc::Answer answer;
  try {
    answer.payload = std::make_shared<const std::string>(combine(*this));
  } catch (const std::bad_alloc&) {
    answer = {.status = rpc::Answer::Status::failed, .reason = "the server is out of memory"};
  }
  for (const auto& [rank, contribution] : contributions) {
    const rpc::Message& message = contribution.message;
    // Unlike a stock client, our own root does not expect its bytes back.
    const bool has_it = message.method == Method::broadcast && rank == message.root && !message.details.empty();
    contribution.respond(has_it && answer.payload ? rpc::Answer{} : answer);
  }
}

}  // namespace rallypoint::detail::federated
