#include "worker/backend/in_memory_group.hpp"

#include <fmt/format.h>

#include <utility>

#include "common/base/text.hpp"
#include "common/protocol/attendance.hpp"

namespace rallypoint::detail {
namespace {

/// The groups that still have a member.
struct Directory {
  std::mutex mutex;
  std::vector<std::weak_ptr<InMemoryGroup>> groups;
  ForkGuard fork_guard;

  // Never destroyed: threads may still join while the process exits. A forked child starts a new one.
  static Directory& instance() {
    static Directory* directory = nullptr;
    const std::lock_guard lock(fork_mutex());
    if (directory == nullptr || directory->fork_guard.inherited()) directory = new Directory;
    return *directory;
  }
};

std::string describe_group(std::string_view name) {
  return name.empty() ? "the in-memory group" : "the in-memory group " + in_quotes(name);
}

}  // namespace

std::shared_ptr<InMemoryGroup> InMemoryGroup::enter(const InMemoryConfig& config, Rank& member,
                                                    ProgressCheck check_progress) {
  Directory& directory = Directory::instance();
  const std::lock_guard lock(directory.mutex);
  std::erase_if(directory.groups, [](const auto& group) { return group.expired(); });
  for (const auto& entry : directory.groups) {
    auto group = entry.lock();
    if (group && group->name_ == config.group && group->admit(config, member, check_progress)) return group;
  }
  auto group = std::make_shared<InMemoryGroup>(config);
  directory.groups.push_back(group);
  group->admit(config, member, check_progress);
  return group;
}

InMemoryGroup::InMemoryGroup(const InMemoryConfig& config)
    : name_(config.group),
      transport_(make_in_memory_transport(config.world_size)),
      slots_(static_cast<std::size_t>(config.world_size)) {}

bool InMemoryGroup::admit(const InMemoryConfig& config, Rank& member, ProgressCheck& check_progress) {
  const std::lock_guard lock(mutex_);
  if (cause_) return false;
  const auto rank = static_cast<std::size_t>(config.rank);
  if (rank < slots_.size() && slots_[rank].member != nullptr) {
    throw Error(ErrorCode::refused,
                fmt::format("rank {} of {} is taken; give each thread its own in_memory_rank, and each group its own "
                            "in_memory_group",
                            rank, describe_group(name_)));
  }
  if (arrivals_ == slots_.size()) return false;
  if (std::cmp_not_equal(config.world_size, slots_.size())) {
    throw Error(ErrorCode::refused,
                fmt::format("in_memory_world_size is {}, but {} is forming with {} ranks; give all its threads the "
                            "same size, and each group its own in_memory_group",
                            config.world_size, describe_group(name_), slots_.size()));
  }
  member.engine = make_in_memory_engine(transport_, config.rank, std::move(check_progress));
  slots_[rank].member = &member;
  if (++arrivals_ == slots_.size()) settled_.notify_all();
  return true;
}

bool InMemoryGroup::wait_until_formed(Duration limit) {
  std::unique_lock lock(mutex_);
  settled_.wait_for(lock, limit, [this] { return arrivals_ == slots_.size() || cause_; });
  if (arrivals_ == slots_.size()) return true;
  if (cause_) raise(*cause_);
  return false;
}

void InMemoryGroup::time_out_forming(Duration limit) {
  const std::lock_guard lock(mutex_);
  if (arrivals_ == slots_.size()) return;
  Attendance attendance(static_cast<int>(slots_.size()), Attendance::By::rank);
  for (int rank = 0; const Slot& slot : slots_) attendance.add({rank++}, slot.member != nullptr || slot.departed);
  fail_locked(attendance.timed_out(limit, "every rank needs a thread of its own, and the same in_memory_group",
                                   describe_group(name_)));
}

void InMemoryGroup::leave(int rank) {
  const std::lock_guard lock(mutex_);
  Slot& slot = slots_[static_cast<std::size_t>(rank)];
  const Rank* const member = std::exchange(slot.member, nullptr);
  if (member != nullptr) slot.departed = RankSnapshot{member->who, member->calls->activity(), true};
}

Failure InMemoryGroup::fail(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  fail_locked(failure);
  return cause_.value_or(failure);
}

void InMemoryGroup::fail_locked(const Failure& failure) {
  if (cause_) return;
  cause_ = failure;
  has_failed_ = true;
  settled_.notify_all();
  for (const Slot& slot : slots_) {
    if (slot.member != nullptr) slot.member->engine->interrupt();
  }
}

std::optional<Failure> InMemoryGroup::failure() const {
  if (!has_failed_) return {};
  const std::lock_guard lock(mutex_);
  return cause_;
}

std::vector<RankSnapshot> InMemoryGroup::snapshots() const {
  const std::lock_guard lock(mutex_);
  std::vector<RankSnapshot> ranks;
  ranks.reserve(slots_.size());
  for (const Slot& slot : slots_) {
    ranks.push_back(slot.departed ? *slot.departed : RankSnapshot{slot.member->who, slot.member->calls->activity()});
  }
  return ranks;
}

}  // namespace rallypoint::detail
