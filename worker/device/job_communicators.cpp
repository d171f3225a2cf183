#include "worker/device/job_communicators.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "worker/device/polling.hpp"

namespace rallypoint::detail::job_communicators {
namespace {

struct Roster {
  std::mutex mutex;
  std::multimap<const Worker*, std::shared_ptr<NcclThread>> by_job;
};

Roster& roster() {
  // Never destroyed: a communicator may be ended by another static's destructor.
  static auto& all = *new Roster;
  return all;
}

std::vector<std::shared_ptr<NcclThread>> of_job(const Worker& job) {
  const std::lock_guard lock(roster().mutex);
  std::vector<std::shared_ptr<NcclThread>> found;
  for (auto [entry, end] = roster().by_job.equal_range(&job); entry != end; ++entry) found.push_back(entry->second);
  return found;
}

}  // namespace

void add(const Worker& job, std::shared_ptr<NcclThread> communicator) {
  const std::lock_guard lock(roster().mutex);
  roster().by_job.emplace(&job, std::move(communicator));
}

void remove(const NcclThread& communicator) {
  const std::lock_guard lock(roster().mutex);
  std::erase_if(roster().by_job, [&](const auto& entry) { return entry.second.get() == &communicator; });
}

void await_aborts(const Worker& job) {
  std::vector<std::shared_ptr<NcclThread>> ours = of_job(job);
  std::erase_if(ours, [](const auto& communicator) { return !communicator->stop_unless_lent_elsewhere(); });
  for (const auto& communicator : ours) {
    holds_within(communicator->time_left_to_abort(), [&] { return communicator->ended(); });
  }
}

void give_up_finalizing(const Worker& job) {
  for (const auto& communicator : of_job(job)) communicator->may_finalize = false;
}

}  // namespace rallypoint::detail::job_communicators
