#include "common/protocol/activity.hpp"

#include <fmt/format.h>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

bool is_possible_subgroup(const GroupIdentity& group, int world_size) {
  return group.id != whole_group && group.id != mailbox_links && group.members.fits(world_size);
}

// One error can quote many of these, and must still fit a frame.
void cut_to_label_size(std::string& text) { text = shortened(text, limits::label_bytes); }

}  // namespace

std::vector<StalledCall> Activity::stalls() const {
  std::vector<StalledCall> all;
  if (stalled && current_call() != nullptr) all.push_back({{}, recent.back(), in_background});
  for (const GroupActivity& part : groups) {
    if (part.stalled && part.in_call && part.call) all.push_back({part.group, *part.call, part.in_background});
  }
  all.insert(all.end(), messages.begin(), messages.end());
  return all;
}

bool make_safe(MessageWait& wait, int world_size) {
  const int peer = wait.call.root;
  const bool has_peer = (peer >= 0 && peer < world_size) || (peer == any_rank && wait.call.kind == CallKind::recv);
  if (wait.group.id == whole_group) wait.group = {};
  cut_to_label_size(wait.group.name);
  cut_to_label_size(wait.call.label);
  return is_message(wait.call) && has_peer &&
         (wait.group.id == whole_group || is_possible_subgroup(wait.group, world_size));
}

void make_safe(Activity& activity, int world_size) {
  const auto keep_if = [](auto& list, const auto& check) {
    if (list.size() > limits::questions + limits::reported_waits) {
      list.resize(limits::questions + limits::reported_waits);
    }
    for (auto entry = list.begin(); entry != list.end();) entry = check(*entry) ? std::next(entry) : list.erase(entry);
  };
  const auto check_group = [&](GroupIdentity& group) {
    cut_to_label_size(group.name);
    return is_possible_subgroup(group, world_size);
  };
  keep_if(activity.groups, [&](GroupActivity& part) {
    if (part.call) cut_to_label_size(part.call->label);
    return check_group(part.group) && !(part.call && is_message(*part.call));
  });
  keep_if(activity.made_instead, check_group);
  keep_if(activity.messages, [&](MessageWait& wait) { return make_safe(wait, world_size); });
  std::erase_if(activity.links, [&](const LinkTraffic& link) { return link.peer < 0 || link.peer >= world_size; });
  for (LinkTraffic& link : activity.links) cut_to_label_size(link.stream_host);
  std::erase_if(activity.recent, is_message);
}

std::string describe_silence(const LinkTraffic& link, Duration limit) {
  const std::string text = "nothing sent has arrived for " + describe(limit);
  return link.stream_host.empty() ? text : fmt::format("{} on a stream to {}", text, link.stream_host);
}

std::string describe(const Call& call, const GroupIdentity& group) {
  const std::string text = is_message(call) ? describe(call) : fmt::format("call {}, {}", call.number, describe(call));
  return text + (group.id == whole_group || is_message(call) ? "" : ",") + of_group(group);
}

}  // namespace rallypoint::detail
