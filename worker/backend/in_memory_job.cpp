#include "worker/backend/in_memory_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/base/text.hpp"
#include "common/protocol/attendance.hpp"
#include "worker/transport/shm/host_memory.hpp"

namespace rallypoint::detail {
namespace {

/// The groups that still have a member.
struct Directory {
  std::mutex mutex;
  std::vector<std::weak_ptr<InMemoryJob>> groups;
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

std::shared_ptr<InMemoryJob> InMemoryJob::enter(const InMemoryConfig& config, Rank& member) {
  Directory& directory = Directory::instance();
  const std::lock_guard lock(directory.mutex);
  std::erase_if(directory.groups, [](const auto& group) { return group.expired(); });
  for (const auto& entry : directory.groups) {
    auto group = entry.lock();
    if (group && group->name_ == config.group && group->admit(config, member)) return group;
  }
  auto group = std::make_shared<InMemoryJob>(config);
  directory.groups.push_back(group);
  group->admit(config, member);
  return group;
}

InMemoryJob::InMemoryJob(const InMemoryConfig& config)
    : name_(config.group), slots_(static_cast<std::size_t>(config.world_size)) {}

bool InMemoryJob::admit(const InMemoryConfig& config, Rank& member) {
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
  slots_[rank].member = &member;
  if (++arrivals_ == slots_.size()) settled_.notify_all();
  return true;
}

bool InMemoryJob::wait_until_formed(Duration limit) {
  std::unique_lock lock(mutex_);
  settled_.wait_for(lock, limit, [this] { return arrivals_ == slots_.size() || cause_; });
  if (arrivals_ == slots_.size()) return true;
  if (cause_) raise(*cause_);
  return false;
}

void InMemoryJob::time_out_forming(Duration limit) {
  const std::lock_guard lock(mutex_);
  if (arrivals_ == slots_.size()) return;
  Attendance attendance(static_cast<int>(slots_.size()), Attendance::By::rank);
  for (int rank = 0; const Slot& slot : slots_) attendance.add({rank++}, slot.member != nullptr || slot.departed);
  fail_locked(attendance.timed_out(limit, "every rank needs a thread of its own, and the same in_memory_group",
                                   describe_group(name_)));
}

void InMemoryJob::leave(int rank) {
  const std::lock_guard lock(mutex_);
  Slot& slot = slots_[static_cast<std::size_t>(rank)];
  const Rank* const member = std::exchange(slot.member, nullptr);
  if (member == nullptr) return;
  slot.departed = RankSnapshot{member->who, member->worker->activity({}), true};
  // A small send may complete just as its receiver leaves, and then neither of them has seen anything wrong.
  if (!std::ranges::all_of(slots_, [](const Slot& each) { return each.departed.has_value(); })) return;
  std::vector<RankSnapshot> ranks;
  ranks.reserve(slots_.size());
  for (const Slot& each : slots_) ranks.push_back(each.departed.value());
  if (const std::optional<Failure> orphans = find_unreceived_messages(ranks)) fail_locked(*orphans);
}

std::shared_ptr<InMemoryTransport> InMemoryJob::transport_of(const GroupIdentity& group) {
  const std::lock_guard lock(mutex_);
  SharedTransport& shared = transports_[group.id];
  if (!shared.transport) shared.transport = make_in_memory_transport(group.members.size());
  if (++shared.takers < group.members.size()) return shared.transport;
  settled_.notify_all();
  return std::move(transports_.extract(group.id).mapped().transport);
}

bool InMemoryJob::wait_until_all_have_asked(GroupId group, Duration limit) {
  std::unique_lock lock(mutex_);
  settled_.wait_for(lock, limit, [&] { return !transports_.contains(group) || cause_; });
  return !transports_.contains(group);
}

void InMemoryJob::connect(int rank, int peer) {
  const std::lock_guard lock(mutex_);
  if (!connected_.insert(std::minmax(rank, peer)).second) return;
  std::array<Descriptor, 2> doorbells = Descriptor::open_pair();
  const std::shared_ptr<std::byte> memory = map_private_memory(ring_pipe_bytes());
  for (Descriptor& doorbell : doorbells) {
    // The end of one that has left is closed here, which the other then sees.
    if (const Rank* member = slots_[static_cast<std::size_t>(rank)].member) {
      member->worker->on_pipe(peer, make_ring_pipe(rank, peer, memory, std::move(doorbell)));
    }
    std::swap(rank, peer);
  }
}

Failure InMemoryJob::fail(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  fail_locked(failure);
  return cause_.value_or(failure);
}

void InMemoryJob::fail_locked(const Failure& failure) {
  if (cause_) return;
  cause_ = failure;
  has_failed_ = true;
  settled_.notify_all();
  for (const Slot& slot : slots_) {
    if (slot.member != nullptr) slot.member->worker->interrupt();
  }
}

std::optional<Failure> InMemoryJob::failure() const {
  if (!has_failed_) return {};
  const std::lock_guard lock(mutex_);
  return cause_;
}

std::vector<RankSnapshot> InMemoryJob::snapshots(GroupId also) const {
  const std::lock_guard lock(mutex_);
  std::vector<RankSnapshot> ranks;
  ranks.reserve(slots_.size());
  for (const Slot& slot : slots_) {
    ranks.push_back(slot.departed ? *slot.departed : RankSnapshot{slot.member->who, slot.member->worker->activity({})});
  }
  std::vector<Question> questions = questions_for(ranks);
  if (also != whole_group && also != mailbox_links) questions.push_back({also});
  // Every report of this second round is newer than the departures that the first has shown.
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    if (slots_[rank].departed) continue;
    Activity& activity = ranks[rank].activity;
    const bool was_leaving = activity.is_leaving;
    activity = slots_[rank].member->worker->activity(questions);
    activity.note_unknown_groups(questions);
    activity.is_leaving = was_leaving;
  }
  return ranks;
}

}  // namespace rallypoint::detail
