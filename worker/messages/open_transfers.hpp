#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "common/protocol/activity.hpp"
#include "worker/messages/transfer.hpp"
#include "worker/transport/waiter.hpp"

namespace rallypoint::detail {

/// The transfers that have started and not ended, and what heartbeats tell of them. The mailbox's lock guards it. Only
/// `report` does without, since a thread may be held up anywhere with that lock, and heartbeats must go on.
class OpenTransfers {
 public:
  void add(Transfer& transfer);
  /// The transfer may be gone on return.
  void end(Transfer& transfer, const Failure* failure = nullptr);
  /// For a message that has taken the short cut.
  void count_at_once(bool is_send, std::size_t size) {
    calls_.add(1);
    count_success(is_send, size);
  }
  void mark_urgent(Transfer& transfer);
  void end_all(const Failure& failure);

  [[nodiscard]] Transfer* oldest() const { return oldest_; }
  /// The oldest that is chosen, or null.
  [[nodiscard]] Transfer* find(const auto& is_chosen) const {
    Transfer* open = oldest_;
    while (open != nullptr && !is_chosen(*open)) open = open->newer;
    return open;
  }
  [[nodiscard]] std::size_t sends() const { return sends_; }
  [[nodiscard]] bool has_urgent() const { return urgent_ != 0; }
  /// Whether any has ended since the last call.
  bool take_news() { return std::exchange(has_news_, false); }

  /// Replaces what is reported. `unsent` are sends that have ended, but whose copies cannot leave. Returns whether the
  /// waits differ from those that were published before.
  bool publish(std::span<Transfer* const> stalled, std::span<const Call> unsent, std::vector<LinkTraffic> links,
               std::optional<UnreceivedMessage> unreceived);
  void start_generation();
  /// Adds the waits, whose groups have only their ids, and the totals. Returns the links.
  std::vector<LinkTraffic> report(Activity& activity) const;
  [[nodiscard]] std::uint64_t total_calls() const { return calls_.total(); }
  void add_traffic(Activity& activity) const;

 private:
  struct Wait {
    /// Null for an unsent copy.
    const Transfer* transfer;
    Call call;
    bool in_background;

    bool operator==(const Wait&) const = default;
  };

  void count_success(bool is_send, std::size_t size) {
    (is_send ? bytes_sent_ : bytes_received_).add(size);
    balance_.add(is_send ? 1 : -1);
  }

  Transfer* oldest_ = nullptr;
  Transfer* newest_ = nullptr;
  std::size_t sends_ = 0;
  std::size_t urgent_ = 0;
  bool has_news_ = false;

  RelaxedCounter calls_;
  RelaxedCounter bytes_sent_;
  RelaxedCounter bytes_received_;
  /// It wraps below zero.
  RelaxedCounter balance_;

  mutable std::mutex report_mutex_;
  std::vector<Wait> waits_;
  bool has_withdrawn_ = false;
  std::vector<LinkTraffic> links_;
  std::optional<UnreceivedMessage> unreceived_;
  Instant published_{};
};

}  // namespace rallypoint::detail
