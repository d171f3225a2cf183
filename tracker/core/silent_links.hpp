#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <tuple>

#include "tracker/core/probes.hpp"

namespace rallypoint::detail {

/// Neither end can tell a dead link from a busy peer. Together their counters can: one has sent what the other awaits.
class SilentLinks {
 public:
  struct Finding {
    int receiver;
    wire::Symptom symptom;
  };

  explicit SilentLinks(Duration limit) : limit_(limit) {}

  /// `group` is in rank order.
  std::optional<Finding> look(std::span<Member* const> group, action::Outbox& out, Instant now) {
    std::optional<Finding> finding;
    std::map<Ends, UndeliveredBytes> undelivered;
    for (const Member* receiver : group) {
      if (!receiver->stalled) continue;
      for (const LinkTraffic& link : receiver->activity.links) {
        if (!link.awaited || !group[static_cast<std::size_t>(link.peer)]->activity.owes(*receiver->rank, link))
          continue;
        const Ends ends(*receiver->rank, link.peer, link.group);
        const auto known = undelivered_.find(ends);
        const bool is_old = known != undelivered_.end() && known->second.received == link.received;
        const Instant since = (undelivered[ends] = is_old ? known->second : UndeliveredBytes{link.received, now}).since;
        if (receiver->activity_time - since < limit_) {
          if (now - since >= limit_) send_probe(out, *receiver, out.next_probe());
        } else if (!finding) {
          finding = {*receiver->rank,
                     {.kind = wire::Symptom::Kind::link_silent,
                      .peer = link.peer,
                      .detail = describe_silence(link, limit_),
                      .activity = receiver->activity,
                      .group = link.group}};
        }
      }
    }
    undelivered_ = std::move(undelivered);
    return finding;
  }

 private:
  /// The receiver, the sender, and whose link it is.
  using Ends = std::tuple<int, int, GroupId>;
  /// Bytes that were sent on a link and that its other end is waiting for.
  struct UndeliveredBytes {
    std::uint64_t received;
    Instant since;
  };

  Duration limit_;
  std::map<Ends, UndeliveredBytes> undelivered_;
};

}  // namespace rallypoint::detail
