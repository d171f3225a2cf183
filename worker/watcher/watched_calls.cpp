#include "worker/watcher/watched_calls.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/failure.hpp"
#include "common/base/limits.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail {

int WatchedCalls::add_group(const std::vector<int>& ranks, std::string_view name) {
  if (ranks.empty()) reject_argument("a watched group needs at least one rank");
  const std::lock_guard lock(mutex_);
  const std::string short_name = shortened(name, limits::label_bytes);
  groups_[groups_made_].group = identify_subgroup(whole_group, ranks, short_name, equal_groups_made_);
  return groups_made_++;
}

bool WatchedCalls::drop_group(int group) {
  const std::lock_guard lock(mutex_);
  GroupActivity& part = at(group);
  const bool was_stalled = std::exchange(part.stalled, false);
  part.in_call = false;
  if (group != 0) groups_.erase(group);
  return was_stalled;
}

bool WatchedCalls::note_call(int group, const Watcher::Collective& call) {
  const std::lock_guard lock(mutex_);
  GroupActivity& part = at(group);
  const bool is_stalled = call.in_call && call.stalled;
  const bool has_changed = is_stalled != part.stalled || (is_stalled && part.call.value().number != call.number);
  part.call = {.group = part.group.id,
               .number = call.number,
               .kind = CallKind::watched,
               .label = shortened(call.name, limits::label_bytes),
               .layout = shortened(call.data, limits::label_bytes)};
  part.in_call = call.in_call;
  part.stalled = is_stalled;
  return has_changed;
}

bool WatchedCalls::note_messages(const std::vector<Watcher::Message>& stalled) {
  const std::lock_guard lock(mutex_);
  std::vector<MessageWait> waits;
  for (const Watcher::Message& message : std::span(stalled).first(std::min(stalled.size(), limits::reported_waits))) {
    const GroupIdentity& group = at(message.group).group;
    waits.push_back({group,
                     {.group = group.id,
                      .kind = message.is_send ? CallKind::send : CallKind::recv,
                      .root = message.peer,
                      .tag = watched_tag,
                      .layout = shortened(message.data, limits::label_bytes)}});
  }
  const bool has_changed = !std::ranges::equal(waits, messages_, {}, &MessageWait::call, &MessageWait::call);
  messages_ = std::move(waits);
  return has_changed;
}

GroupActivity& WatchedCalls::at(int group) {
  const auto found = groups_.find(group);
  if (found == groups_.end()) reject_argument(fmt::format("group {} is not being watched", group));
  return found->second;
}

Activity WatchedCalls::activity(std::span<const Question> questions) const {
  constexpr std::size_t newest_groups_told = 3;
  const std::lock_guard lock(mutex_);
  const GroupActivity& whole = groups_.at(0);
  Activity activity{
      .in_call = whole.in_call, .stalled = whole.stalled, .messages = messages_, .has_watchdog = has_watchdog_};
  if (whole.call) activity.recent.push_back(*whole.call);
  std::size_t volunteered = 0;
  for (auto entry = groups_.rbegin(); entry->first != 0; ++entry) {
    const GroupActivity& part = entry->second;
    const bool is_asked_for = std::ranges::count(questions, part.group.id, &Question::group) > 0;
    if (is_asked_for || (part.stalled && volunteered++ < limits::reported_waits)) activity.groups.push_back(part);
    if (!questions.empty() && activity.made_instead.size() < newest_groups_told) {
      activity.made_instead.push_back(part.group);
    }
  }
  return activity;
}

bool WatchedCalls::is_stalled() const {
  const std::lock_guard lock(mutex_);
  return !messages_.empty() || std::ranges::any_of(groups_, [](const auto& entry) { return entry.second.stalled; });
}

}  // namespace rallypoint::detail
