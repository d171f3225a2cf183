#pragma once

#include <cstdint>
#include <utility>

#include "common/base/limits.hpp"
#include "common/protocol/messages.hpp"

namespace rallypoint::detail {

/// When a worker owes its tracker its stacks. One reading runs at a time, and may never end.
class StackAnswers {
 public:
  /// True if a reading must begin.
  bool on_request(const wire::Locate& request, Instant now) {
    number_ = request.number;
    is_owed_ = true;
    if (overdue_at_ != never) return false;
    overdue_at_ = now + limits::stack_reading_time;
    return true;
  }

  /// Even after the deadline: it then corrects the first answer.
  wire::Located on_read(Whereabouts whereabouts) {
    overdue_at_ = never;
    is_owed_ = false;
    return {number_, std::move(whereabouts)};
  }

  /// At `next_deadline`.
  wire::Located give_up() {
    is_owed_ = false;
    return {number_, {Whereabouts::Outcome::blocked}};
  }

  [[nodiscard]] Instant next_deadline() const { return is_owed_ ? overdue_at_ : never; }

 private:
  std::uint64_t number_ = 0;
  bool is_owed_ = false;
  /// Of the reading that is under way.
  Instant overdue_at_ = never;
};

}  // namespace rallypoint::detail
