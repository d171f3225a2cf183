#pragma once

#include <rallypoint/types.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "common/base/failure.hpp"
#include "common/protocol/call.hpp"
#include "worker/core/call_progress.hpp"

namespace rallypoint::detail {

/// One send or one receive, with arguments that have been checked. It stays in place, and is the mailbox's, from its
/// start until it has ended.
struct Transfer {
  /// For a transfer that its caller does not wait for.
  class Listener {
   public:
    /// With the mailbox locked. It may destroy the transfer.
    virtual void on_end(Transfer& transfer) noexcept = 0;

   protected:
    ~Listener() = default;
  };

  /// Its `count` is in bytes. Once a receive is matched, its `root` is the sender.
  Call call{};
  Duration timeout = forever;
  /// A send only reads it.
  std::span<std::byte> buffer{};
  /// Holds the buffer of a receive of `any_size`.
  Bytes owned{};
  Listener* listener = nullptr;
  /// Its caller is a request's callback.
  bool is_from_callback = false;
  /// A receive that need not be answered, as long as nobody waits for it.
  bool is_optional = false;
  // For one that has a listener. Any thread may change these.
  std::atomic<int> waiting_threads = 0;
  /// Its end may lead to further calls.
  std::atomic<bool> has_sequel = false;

  bool has_ended = false;
  /// The job's, if that is why it ended. It lasts as long as the mailbox.
  const Failure* failure = nullptr;

  // The rest is the mailbox's own.
  /// The other end has its half of the call, so only bytes remain to be moved.
  bool is_matched = false;
  /// Somebody is to hear of its end without asking.
  bool is_urgent = false;
  bool is_reported = false;
  std::uint32_t offer = 0;
  std::size_t bytes_moved = 0;
  /// Among the receives, and the next that waits for the same messages.
  std::uint64_t order = 0;
  Transfer* next_alike = nullptr;
  /// Among all that are open.
  Transfer* older = nullptr;
  Transfer* newer = nullptr;
  std::optional<CallProgress> progress{};

  [[nodiscard]] bool is_send() const { return call.kind == CallKind::send; }
  [[nodiscard]] bool is_waited_for() const { return listener == nullptr || waiting_threads != 0; }
  [[nodiscard]] bool may_lapse() const { return is_optional && !is_matched && !is_waited_for(); }
  [[nodiscard]] int peer() const { return call.root; }
};

}  // namespace rallypoint::detail
