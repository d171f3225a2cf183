#include "worker/messages/message_fault.hpp"

#include <fmt/format.h>

#include "common/base/text.hpp"
#include "worker/group/type_names.hpp"

namespace rallypoint::detail {
namespace {

std::string describe_with_layout(const Call& call) {
  const std::optional<DataType> number = number_type_hashed_as(call.claims.type);
  if (call.layout.empty() && !number) return describe(call);
  return fmt::format("{} of {}", describe(call), call.layout.empty() ? to_string(*number) : printable(call.layout));
}

}  // namespace

std::optional<Failure> explain(const MessageFault& fault, const WorkerId& self, const WorkerId& peer,
                               const GroupIdentity& group) {
  const std::string where = group.id == whole_group ? "" : " in " + describe(group);
  const std::string ours = fault.ours ? describe_with_layout(*fault.ours) : "";
  const std::string theirs = fault.theirs ? describe_with_layout(*fault.theirs) : "";
  const bool is_elsewhere = fault.theirs && fault.theirs->group != group.id;
  const std::string other_message =
      theirs.empty() ? "" : fmt::format(", and it did send {}{}", theirs, is_elsewhere ? " in another group" : "");
  switch (fault.kind) {
    case MessageFault::Kind::differs:
      return blame(ErrorCode::mismatch, self,
                   fmt::format("called {}{}, but the message that it met was {} by {}; a receive must have the size, "
                               "type, shape and label of its send",
                               ours, where, theirs, describe(peer)),
                   peer.rank);
    case MessageFault::Kind::unreceived:
      return blame(ErrorCode::mismatch, self,
                   fmt::format("left, and never received the message of {}{} by {}; receive every message before "
                               "leaving, and check its group and tag",
                               theirs, where, describe(peer)),
                   peer.rank);
    case MessageFault::Kind::unanswered:
      return blame(ErrorCode::mismatch, peer,
                   fmt::format("left, and never {} the message of {}{} by {}; every message needs a send and a receive "
                               "with the same group and tag{}",
                               fault.ours && fault.ours->kind == CallKind::send ? "received" : "sent", ours, where,
                               describe(self), other_message),
                   self.rank);
    case MessageFault::Kind::system:
      return blame(ErrorCode::system, self, "cannot go on with its messages: " + fault.detail);
    case MessageFault::Kind::broken:
    case MessageFault::Kind::timeout:
      break;
  }
  return {};
}

}  // namespace rallypoint::detail
