#include <fmt/format.h>

#include <algorithm>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "common/protocol/diagnosis.hpp"

namespace rallypoint::detail {
namespace {

constexpr std::string_view message_rule = "every send needs one receive with the same group and tag";

bool may_yet_send(const RankSnapshot& sender, const RankSnapshot& receiver, const MessageWait& receive) {
  if (sender.has_left) return false;
  const std::vector<MessageWait>& waits = sender.activity.messages;
  const auto fits = [&](const MessageWait& send) {
    return are_paired(send, *sender.who.rank, receive, *receiver.who.rank);
  };
  if (waits.size() >= limits::reported_waits || std::ranges::any_of(waits, fits)) return true;
  if (sender.activity.is_leaving) return false;
  // A thread that waits for any rank hardly expects itself. One that has only started the receive may well do so.
  return &sender != &receiver || receive.call.root != any_rank || receive.in_background;
}

std::optional<Failure> find_no_sender_to(std::span<const RankSnapshot> ranks, const RankSnapshot& receiver,
                                         const MessageWait& receive) {
  const auto at = [&](int rank) -> const RankSnapshot& { return ranks[static_cast<std::size_t>(rank)]; };
  std::vector<int> senders{receive.call.root};
  if (receive.call.root == any_rank) senders = members_of(receive.group, static_cast<int>(ranks.size()));
  if (std::ranges::any_of(senders, [&](int rank) { return may_yet_send(at(rank), receiver, receive); })) return {};
  if (receive.call.root == any_rank) std::erase(senders, *receiver.who.rank);
  // Alone in its group, it can only be waiting for another of its own threads.
  if (senders.empty() && !receiver.activity.is_leaving) return {};
  if (senders.size() == 1) return blame_for_leaving(at(senders.front()).who, receiver.who, receive);
  return blame(
      ErrorCode::mismatch, receiver.who,
      fmt::format("waits in {}, but every rank that could send has left{}; {}", describe(receive.call, receive.group),
                  senders.empty() ? "" : fmt::format(" (ranks {})", describe_numbers(senders)), message_rule));
}

}  // namespace

Failure blame_for_leaving(const WorkerId& leaver, const WorkerId& waiter, const MessageWait& message) {
  const std::string call = describe(message.call, message.group);
  const std::string what = message.call.kind == CallKind::send
                               ? fmt::format("without receiving {} from {}", call, describe(waiter))
                               : fmt::format("without sending to {}, which waits in {}", describe(waiter), call);
  return blame(ErrorCode::mismatch, leaver, fmt::format("left {}; {}", what, message_rule), waiter.rank);
}

std::optional<Failure> find_missing_sender(std::span<const RankSnapshot> ranks) {
  const auto is_going = [](const RankSnapshot& rank) { return rank.has_left || rank.activity.is_leaving; };
  if (std::ranges::none_of(ranks, is_going)) return {};
  for (const RankSnapshot& rank : ranks) {
    if (!rank.is_current || rank.has_left) continue;
    for (const MessageWait& wait : rank.activity.messages) {
      if (wait.call.kind != CallKind::recv) continue;
      if (std::optional<Failure> failure = find_no_sender_to(ranks, rank, wait)) return failure;
    }
  }
  return {};
}

std::optional<Failure> find_missing_receiver(std::span<const RankSnapshot> ranks) {
  for (const RankSnapshot& rank : ranks) {
    if (!rank.is_current || rank.has_left) continue;
    for (const MessageWait& wait : rank.activity.messages) {
      if (wait.call.kind != CallKind::send) continue;
      const RankSnapshot& receiver = ranks[static_cast<std::size_t>(wait.call.root)];
      if (receiver.has_left) return blame_for_leaving(receiver.who, rank.who, wait);
    }
  }
  return {};
}

std::optional<Failure> find_unreceived_messages(std::span<const RankSnapshot> ranks) {
  std::uint64_t total = 0;
  std::vector<int> in_surplus;
  for (const RankSnapshot& rank : ranks) {
    total += static_cast<std::uint64_t>(rank.activity.message_balance);
    if (rank.activity.message_balance > 0) in_surplus.push_back(*rank.who.rank);
  }
  if (total == 0) return {};
  // Sending more than one receives is no fault, so nobody is blamed.
  return Failure{
      ErrorCode::mismatch,
      fmt::format(
          "every rank has finished or left, but {} message{} sent and never received (rank{} {} sent more than {} "
          "received); {}",
          static_cast<std::int64_t>(total), total == 1 ? " was" : "s were", in_surplus.size() == 1 ? "" : "s",
          describe_numbers(in_surplus), in_surplus.size() == 1 ? "it" : "they", message_rule)};
}

}  // namespace rallypoint::detail
