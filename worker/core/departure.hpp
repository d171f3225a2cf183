#pragma once

#include "common/protocol/messages.hpp"

namespace rallypoint::detail {

/// A `leave` that the tracker has yet to confirm.
class Departure {
 public:
  Departure(wire::Leave message, Instant now) : message_(std::move(message)), time_(now) {}

  [[nodiscard]] const wire::Leave& message() const { return message_; }
  /// Without an answer by then, the message also goes by way of the launcher.
  [[nodiscard]] Instant relay_time() const { return was_relayed_ ? never : time_ + std::chrono::milliseconds(250); }
  /// True the first time.
  bool note_relayed() { return !std::exchange(was_relayed_, true); }
  /// A tracker whose connection has ended may be dead, and is dialled only for a little while.
  [[nodiscard]] Instant deadline(bool is_connected, Instant last_contact, Duration answer_time) const {
    return is_connected ? std::max(time_, last_contact) + answer_time : last_contact + std::chrono::seconds(3);
  }

 private:
  wire::Leave message_;
  Instant time_;
  bool was_relayed_ = false;
};

}  // namespace rallypoint::detail
