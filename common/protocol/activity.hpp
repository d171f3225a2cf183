#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/base/field_list.hpp"
#include "common/base/time.hpp"
#include "common/device/device_progress.hpp"
#include "common/protocol/call.hpp"

namespace rallypoint::detail {

/// One TCP link's counters in this generation, headers included, as one end sees them.
struct LinkTraffic {
  /// A world rank.
  int peer = 0;
  /// Handed to the kernel.
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  /// This end is waiting for more on this link, and none lies unread in its socket.
  bool awaited = false;
  /// The rank has more to send, and the socket takes no more.
  bool blocked = false;
  /// The other end has closed or reset it.
  bool closed = false;
  GroupId group = whole_group;
  /// If what is awaited is a stream: this end's address, which tells the interface.
  std::string stream_host{};

  RP_SPARSE_FIELDS(peer, sent, received, awaited, blocked, closed, group, stream_host)

  /// Whether this end owes more to the other, which has `arrived` bytes. Where only the acknowledgements are lost, all
  /// that was sent has arrived, and yet the sender can send no more.
  [[nodiscard]] bool has_more_than(std::uint64_t arrived) const {
    return sent > arrived || (blocked && sent == arrived);
  }
};

/// Why a link counts as lost, when this end has awaited it in vain.
std::string describe_silence(const LinkTraffic& link, Duration limit);

/// Asks a worker to tell of a group that it would not mention by itself, and of that group's link to `peer`.
struct Question {
  GroupId group = whole_group;
  std::optional<int> peer{};

  RP_FIELDS(group, peer)
  bool operator==(const Question&) const = default;
};

/// One rank's part in a subgroup.
struct GroupActivity {
  GroupIdentity group{};
  /// The newest call that it has entered there.
  std::optional<Call> call{};
  bool in_call = false;
  /// That call has stopped moving.
  bool stalled = false;
  /// See `Activity::in_background`.
  bool in_background = false;
  /// That call is still making the group's links, so no member can have completed it.
  bool is_linking = false;
  bool has_left = false;
  DeviceProgress device{};

  RP_SPARSE_FIELDS(group, call, in_call, stalled, in_background, is_linking, has_left, device)

  [[nodiscard]] bool is_waiting() const { return stalled || device.is_waiting(); }
};

/// A collective, a send or a receive that has stopped moving.
struct StalledCall {
  GroupIdentity group{};
  Call call{};
  /// See `Activity::in_background`.
  bool in_background = false;

  RP_FIELDS(group, call, in_background)
};
using MessageWait = StalledCall;

/// Whether `send` and `receive` are the two ends of one message, as far as their addresses tell.
inline bool are_paired(const MessageWait& send, int sender, const MessageWait& receive, int receiver) {
  return send.call.kind == CallKind::send && receive.call.kind == CallKind::recv && send.call.root == receiver &&
         (receive.call.root == sender || receive.call.root == any_rank) && send.group.id == receive.group.id &&
         send.call.tag == receive.call.tag;
}

/// A message that has come, and that no receive has asked for.
struct UnreceivedMessage {
  int source = 0;
  GroupIdentity group{};
  Call send{};

  RP_FIELDS(source, group, send)
};

/// What a worker is doing, as it tells the tracker. Its size does not grow with the worker's groups or peers: each list
/// holds what was asked for, and at most `limits::reported_waits` entries more.
struct Activity {
  /// The last few calls entered on the whole group in this generation, oldest first.
  std::vector<Call> recent{};
  /// Whether the last of them has yet to return.
  bool in_call = false;
  /// That call has stopped moving.
  bool stalled = false;
  /// It is a request that no thread waits for, so it keeps this rank from nothing.
  bool in_background = false;
  /// Those that the generation began with, then those that a stalled call waits on, and those that were asked for.
  std::vector<LinkTraffic> links{};
  DeviceProgress device{};
  /// The subgroups in which a host or device call has stalled, and those that were asked for, unless it never made them
  /// or left them long ago.
  std::vector<GroupActivity> groups{};
  /// Those that were asked for and are not in `groups`. Without this, silence on a group says nothing.
  std::vector<GroupId> unknown_groups{};
  /// If it does not know a group that was asked for: those that it made last, newest first.
  std::vector<GroupIdentity> made_instead{};
  /// Those that a thread waits for come first.
  std::vector<MessageWait> messages{};
  /// One from a rank that a stalled receive waits for. It may have the wrong tag or group.
  std::optional<UnreceivedMessage> unreceived{};
  /// Messages sent less messages received, in this generation.
  std::int64_t message_balance = 0;
  /// It is in `leave` and will start nothing more. Like those of a rank that has left, all its messages have reached
  /// their receivers' mailboxes, so a report that is made later shows no wait for one of them.
  bool is_leaving = false;
  /// On the whole group in this generation, as far as those calls were slow enough to read a clock.
  Duration time_in_calls{};
  /// The watched library ends this process with SIGABRT when a call has waited too long, as NCCL's watchdog does.
  bool has_watchdog = false;
  // These are totals since `join`.
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  Duration time_waiting{};
  std::uint64_t device_calls_enqueued = 0;
  std::uint64_t device_calls_completed = 0;

  RP_SPARSE_FIELDS(recent, in_call, stalled, in_background, links, device, groups, unknown_groups, made_instead,
                   messages, unreceived, message_balance, is_leaving, has_watchdog, time_in_calls, bytes_sent,
                   bytes_received, time_waiting, device_calls_enqueued, device_calls_completed)

  [[nodiscard]] std::uint64_t calls_entered() const { return recent.empty() ? 0 : recent.back().number; }
  /// Null if there is none.
  [[nodiscard]] const LinkTraffic* link_to(int peer, GroupId group = whole_group) const {
    const auto link =
        std::ranges::find_if(links, [&](const LinkTraffic& each) { return each.peer == peer && each.group == group; });
    return link == links.end() ? nullptr : &*link;
  }
  /// Whether it has more for rank `peer` than has arrived at that rank's end of a link.
  [[nodiscard]] bool owes(int peer, const LinkTraffic& their_end) const {
    const LinkTraffic* link = link_to(peer, their_end.group);
    return link != nullptr && link->has_more_than(their_end.received);
  }
  /// Null if there is none.
  [[nodiscard]] const GroupActivity* part_in(GroupId group) const {
    const auto part = std::ranges::find(groups, group, [](const GroupActivity& each) { return each.group.id; });
    return part == groups.end() ? nullptr : &*part;
  }
  /// Fills in `unknown_groups`, once `groups` answers the questions.
  void note_unknown_groups(std::span<const Question> questions) {
    for (const Question& question : questions) {
      const GroupId group = question.group;
      if (group == whole_group || group == mailbox_links || part_in(group) != nullptr) continue;
      if (std::ranges::count(unknown_groups, group) == 0) unknown_groups.push_back(group);
    }
  }
  [[nodiscard]] const Call* current_call() const { return in_call && !recent.empty() ? &recent.back() : nullptr; }
  /// The whole group's, the subgroups' and the messages.
  [[nodiscard]] std::vector<StalledCall> stalls() const;
};

/// For a report from another process: drops what names a rank that does not exist, and cuts what is too long.
void make_safe(Activity& activity, int world_size);
/// False if it cannot be.
[[nodiscard]] bool make_safe(MessageWait& wait, int world_size);

/// `call 3, barrier, of group "rows" (ranks 0-3)`. The whole group goes without saying.
std::string describe(const Call& call, const GroupIdentity& group);

}  // namespace rallypoint::detail
