#include "worker/messages/open_transfers.hpp"

#include <chrono>
#include <utility>

namespace rallypoint::detail {

void OpenTransfers::add(Transfer& transfer) {
  transfer.older = std::exchange(newest_, &transfer);
  (transfer.older == nullptr ? oldest_ : transfer.older->newer) = &transfer;
  if (transfer.is_send()) ++sends_;
  calls_.add(1);
}

void OpenTransfers::mark_urgent(Transfer& transfer) {
  if (!transfer.has_ended && !std::exchange(transfer.is_urgent, true)) ++urgent_;
}

void OpenTransfers::end(Transfer& transfer, const Failure* failure) {
  (transfer.older == nullptr ? oldest_ : transfer.older->newer) = transfer.newer;
  (transfer.newer == nullptr ? newest_ : transfer.newer->older) = transfer.older;
  if (transfer.is_send()) --sends_;
  if (transfer.is_urgent) --urgent_;
  if (failure == nullptr) count_success(transfer.is_send(), transfer.buffer.size());
  // At once, before its sender can learn that the message has come, and leave.
  if (transfer.is_reported) {
    const std::lock_guard lock(report_mutex_);
    has_withdrawn_ |= std::erase_if(waits_, [&](const Wait& wait) { return wait.transfer == &transfer; }) != 0;
  }
  has_news_ = true;
  transfer.failure = failure;
  transfer.has_ended = true;
  if (transfer.listener != nullptr) transfer.listener->on_end(transfer);
}

void OpenTransfers::end_all(const Failure& failure) {
  while (oldest_ != nullptr) end(*oldest_, &failure);
}

bool OpenTransfers::publish(std::span<Transfer* const> stalled, std::span<const Call> unsent,
                            std::vector<LinkTraffic> links, std::optional<UnreceivedMessage> unreceived) {
  std::vector<Wait> waits;
  for (Transfer* transfer : stalled) {
    transfer->is_reported = true;
    waits.push_back({transfer, transfer->call, !transfer->is_waited_for()});
  }
  for (const Call& call : unsent) waits.push_back({nullptr, call, true});
  const std::lock_guard lock(report_mutex_);
  links_ = std::move(links);
  unreceived_ = std::move(unreceived);
  published_ = std::chrono::steady_clock::now();
  waits_.swap(waits);
  return std::exchange(has_withdrawn_, false) || waits != waits_;
}

void OpenTransfers::start_generation() {
  publish({}, {}, {}, {});
  balance_.add(-balance_.total());
}

std::vector<LinkTraffic> OpenTransfers::report(Activity& activity) const {
  activity.message_balance = static_cast<std::int64_t>(balance_.total());
  const std::lock_guard lock(report_mutex_);
  for (const Wait& wait : waits_) activity.messages.push_back({{wait.call.group}, wait.call, wait.in_background});
  activity.unreceived = unreceived_;
  std::vector<LinkTraffic> links = links_;
  // Nobody is reading, so silence says nothing of the network.
  if (std::chrono::steady_clock::now() - published_ > 10 * wait_slice) {
    for (LinkTraffic& link : links) link.awaited = link.blocked = false;
  }
  return links;
}

void OpenTransfers::add_traffic(Activity& activity) const {
  activity.bytes_sent += bytes_sent_.total();
  activity.bytes_received += bytes_received_.total();
}

}  // namespace rallypoint::detail
