#pragma once

#include <exception>
#include <optional>
#include <string>

#include "common/base/failure.hpp"
#include "common/base/time.hpp"
#include "common/protocol/call.hpp"

namespace rallypoint::detail {

/// What has gone wrong with a message.
struct MessageFault : std::exception {
  enum class Kind {
    /// `theirs` is a send that does not fit `ours`, the receive that it met.
    differs,
    /// This rank is leaving without having received `theirs`.
    unreceived,
    /// The peer has left, or is leaving, and will never answer `ours`. `theirs` may be a message that it sent instead.
    unanswered,
    /// The pipe has failed, as `detail` says. `ours` may have been lost on it.
    broken,
    /// `ours` has waited for `limit`.
    timeout,
    /// This rank cannot go on, as `detail` says.
    system,
  };

  MessageFault(Kind kind, int peer, std::optional<Call> ours, std::optional<Call> theirs = {}, std::string detail = {})
      : kind(kind), peer(peer), ours(std::move(ours)), theirs(std::move(theirs)), detail(std::move(detail)) {}

  Kind kind;
  int peer;
  std::optional<Call> ours;
  std::optional<Call> theirs;
  std::string detail;
  Duration limit{};

  [[nodiscard]] GroupId group() const { return ours ? ours->group : theirs.value_or(Call{}).group; }
};

/// The cause, for the kinds that this rank can judge by itself.
std::optional<Failure> explain(const MessageFault& fault, const WorkerId& self, const WorkerId& peer,
                               const GroupIdentity& group);

}  // namespace rallypoint::detail
