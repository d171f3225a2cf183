#include "worker/backend/in_memory_group.hpp"

#include <fmt/format.h>

#include <utility>

#include "common/base/text.hpp"

namespace rallypoint {
namespace {

/// The groups that still have a member.
struct Directory {
  std::mutex mutex;
  std::vector<std::weak_ptr<InMemoryGroup>> groups;
  Birthplace birth;

  // Never destroyed: threads may still join while the process exits. A forked child starts a new one.
  static Directory& instance() {
    static Directory* directory = nullptr;
    const std::lock_guard lock(fork_mutex());
    if (directory == nullptr || directory->birth.inherited()) directory = new Directory;
    return *directory;
  }
};

std::string describe_group(std::string_view name) {
  return name.empty() ? "the in-memory group" : "the in-memory group " + in_quotes(name);
}

}  // namespace

std::shared_ptr<InMemoryGroup> InMemoryGroup::enter(const InMemoryConfig& config, Member& member, Watch watch) {
  Directory& directory = Directory::instance();
  const std::lock_guard lock(directory.mutex);
  std::erase_if(directory.groups, [](const auto& group) { return group.expired(); });
  for (const auto& entry : directory.groups) {
    auto group = entry.lock();
    if (group && group->name_ == config.group && group->admit(config, member, watch)) return group;
  }
  auto group = std::make_shared<InMemoryGroup>(config);
  directory.groups.push_back(group);
  group->admit(config, member, watch);
  return group;
}

InMemoryGroup::InMemoryGroup(const InMemoryConfig& config)
    : name_(config.group),
      threads_(make_thread_group(config.world_size)),
      seats_(static_cast<std::size_t>(config.world_size)) {}

bool InMemoryGroup::admit(const InMemoryConfig& config, Member& member, Watch& watch) {
  const std::lock_guard lock(mutex_);
  if (cause_) return false;
  const auto rank = static_cast<std::size_t>(config.rank);
  if (rank < seats_.size() && seats_[rank].member != nullptr) {
    throw Error(ErrorCode::refused,
                fmt::format("rank {} of {} is taken; give each thread its own in_memory_rank, and each group its own "
                            "in_memory_group",
                            rank, describe_group(name_)));
  }
  if (arrivals_ == seats_.size()) return false;
  if (std::cmp_not_equal(config.world_size, seats_.size())) {
    throw Error(ErrorCode::refused,
                fmt::format("in_memory_world_size is {}, but {} is forming with {} ranks; give all its threads the "
                            "same size, and each group its own in_memory_group",
                            config.world_size, describe_group(name_), seats_.size()));
  }
  member.engine = make_thread_engine(threads_, config.rank, std::move(watch));
  seats_[rank].member = &member;
  if (++arrivals_ == seats_.size()) settled_.notify_all();
  return true;
}

bool InMemoryGroup::wait_until_formed(Duration limit) {
  std::unique_lock lock(mutex_);
  settled_.wait_for(lock, limit, [this] { return arrivals_ == seats_.size() || cause_; });
  if (arrivals_ == seats_.size()) return true;
  if (cause_) raise(*cause_);
  return false;
}

void InMemoryGroup::time_out_forming(Duration limit) {
  const std::lock_guard lock(mutex_);
  std::vector<int> missing;
  for (std::size_t rank = 0; rank < seats_.size(); ++rank) {
    if (seats_[rank].member == nullptr && !seats_[rank].departed) missing.push_back(static_cast<int>(rank));
  }
  if (missing.empty()) return;
  fail_locked({ErrorCode::timeout,
               fmt::format("only {} of {} ranks joined {} within {} (missing: {}); every rank needs a thread of its "
                           "own, and the same in_memory_group",
                           arrivals_, seats_.size(), describe_group(name_), describe(limit), describe_numbers(missing)),
               missing.front()});
}

void InMemoryGroup::leave(int rank) {
  const std::lock_guard lock(mutex_);
  Seat& seat = seats_[static_cast<std::size_t>(rank)];
  const Member* const member = std::exchange(seat.member, nullptr);
  if (member != nullptr) seat.departed = Witness{member->who, member->calls->activity(), true};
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
  for (const Seat& seat : seats_) {
    if (seat.member != nullptr) seat.member->engine->interrupt();
  }
}

std::optional<Failure> InMemoryGroup::failure() const {
  if (!has_failed_) return {};
  const std::lock_guard lock(mutex_);
  return cause_;
}

std::vector<Witness> InMemoryGroup::witnesses() const {
  const std::lock_guard lock(mutex_);
  std::vector<Witness> ranks;
  ranks.reserve(seats_.size());
  for (const Seat& seat : seats_) {
    ranks.push_back(seat.departed ? *seat.departed : Witness{seat.member->who, seat.member->calls->activity()});
  }
  return ranks;
}

}  // namespace rallypoint
