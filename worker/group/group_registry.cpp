#include "worker/group/group_registry.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/limits.hpp"

namespace rallypoint::detail {
namespace {

constexpr std::size_t newest_groups_kept = 3;
constexpr std::size_t left_groups_kept = 256;

template <class T>
void push_newest(std::deque<T>& last_few, T value, std::size_t most) {
  last_few.push_front(std::move(value));
  if (last_few.size() > most) last_few.pop_back();
}

}  // namespace

GroupRegistry::GroupRegistry(Worker& worker)
    : worker_(worker), whole_(std::make_shared<Group>(worker, GroupIdentity{.members = RankList::up_to(1)}, 0)) {
  whole_->state = Group::State::in_use;
  in_use_.push_back(whole_.get());
}

std::shared_ptr<Group> GroupRegistry::make(Group& parent, std::span<const int> members, int rank,
                                           std::string_view name) {
  const std::lock_guard lock(mutex_);
  parent.expect_open();
  GroupIdentity identity = identify_subgroup(parent.identity().id, members, name, parent.subgroups_made);
  const GroupId id = identity.id;
  push_newest(newest_, identity, newest_groups_kept);
  return subgroups_[id] = std::make_shared<Group>(worker_, std::move(identity), rank);
}

void GroupRegistry::note_use(Group& group) {
  const std::lock_guard lock(mutex_);
  if (group.state != Group::State::unused) return;
  if (in_use_.size() > limits::groups_in_use) {
    reject_argument(fmt::format("{} subgroups are in use, which is the limit; leave those that are done with",
                                limits::groups_in_use));
  }
  if (auto unused = Group::State::unused; group.state.compare_exchange_strong(unused, Group::State::in_use)) {
    in_use_.push_back(&group);
  }
}

void GroupRegistry::remove(Group& group) {
  const std::lock_guard lock(mutex_);
  const auto entry = subgroups_.extract(group.identity().id);
  if (!entry) return;
  std::erase(in_use_, &group);
  group.add_traffic(earlier_);
  earlier_calls_ += group.calls().total_calls();
  GroupActivity last = group.activity_as_subgroup();
  last.has_left = true;
  push_newest(left_, std::move(last), left_groups_kept);
}

void GroupRegistry::start_generation(int rank, int size) {
  const std::lock_guard lock(mutex_);
  whole_->renumber(rank, size);
  whole_->subgroups_made.clear();
  newest_.clear();
  left_.clear();
}

std::vector<std::shared_ptr<Group>> GroupRegistry::subgroups() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Group>> groups;
  groups.reserve(subgroups_.size());
  for (const auto& [id, group] : subgroups_) groups.push_back(group);
  return groups;
}

std::optional<GroupActivity> GroupRegistry::find_part(GroupId id) const {
  if (const auto found = subgroups_.find(id); found != subgroups_.end()) return found->second->activity_as_subgroup();
  const auto found = std::ranges::find(left_, id, [](const GroupActivity& part) { return part.group.id; });
  return found == left_.end() ? std::nullopt : std::optional(*found);
}

GroupIdentity GroupRegistry::identity_of(GroupId id) const {
  const std::lock_guard lock(mutex_);
  if (const std::optional<GroupActivity> part = find_part(id)) return part->group;
  return {id, id == whole_group ? "" : "(not known here)", whole_->identity().members};
}

Activity GroupRegistry::activity(std::span<const Question> questions, bool tells_of_all) const {
  const std::lock_guard lock(mutex_);
  Activity activity = whole_->activity();
  std::vector<const Group*> stalled;
  std::ranges::copy_if(std::span(in_use_).subspan(1), std::back_inserter(stalled), &Group::is_stalled);
  std::ranges::stable_partition(stalled, [](const Group* group) { return !group->queue().is_in_background(); });
  stalled.resize(std::min(stalled.size(), limits::reported_waits));
  for (const Group* group : stalled) activity.groups.push_back(group->activity_as_subgroup());
  for (std::size_t index = 0; tells_of_all && index < std::min(left_.size(), limits::reported_waits); ++index) {
    activity.groups.push_back(left_[index]);
  }
  for (const Question& question : questions) {
    if (question.group <= mailbox_links || activity.part_in(question.group) != nullptr) continue;
    if (std::optional<GroupActivity> part = find_part(question.group)) {
      activity.groups.push_back(std::move(*part));
    } else {
      activity.made_instead.assign(newest_.begin(), newest_.end());
    }
  }
  whole_->add_links(activity.links, questions);
  for (const GroupActivity& part : activity.groups) {
    if (!part.has_left) subgroups_.at(part.group.id)->add_links(activity.links, questions);
  }
  return activity;
}

std::uint64_t GroupRegistry::add_traffic(Activity& activity) const {
  const std::lock_guard lock(mutex_);
  activity.bytes_sent += earlier_.bytes_sent;
  activity.bytes_received += earlier_.bytes_received;
  activity.time_waiting += earlier_.time_waiting;
  std::uint64_t calls = earlier_calls_;
  for (Group* group : in_use_) {
    group->add_traffic(activity);
    calls += group->calls().total_calls();
  }
  return calls;
}

bool GroupRegistry::is_any_stalled() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(in_use_, &Group::is_stalled);
}

bool GroupRegistry::has_unchecked_device_calls() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(in_use_, [](const Group* group) { return group->devices.unsynchronized(); });
}

void GroupRegistry::interrupt() noexcept {
  const std::lock_guard lock(mutex_);
  for (Group* group : in_use_) group->interrupt();
}

}  // namespace rallypoint::detail
