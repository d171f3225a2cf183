#include <rallypoint/worker.hpp>

#include <optional>
#include <utility>

#include "worker/group/worker.hpp"

namespace rallypoint {
namespace {

using namespace detail;

struct ThreadCommunicator {
  ThreadCommunicator(Communicator joined, bool from_init) : communicator(std::move(joined)), from_init(from_init) {}
  // This cannot see an exit status, nor an exception that the thread has caught.
  ~ThreadCommunicator() {
    if (from_init) communicator.abort("its thread ended, or called exit, without calling finalize");
  }

  Communicator communicator;
  /// Otherwise `current` made it, to run alone.
  bool from_init;
  ForkGuard fork_guard{};
};

thread_local std::optional<ThreadCommunicator> this_threads;

}  // namespace

void init(const WorkerSettings& settings) {
  if (this_threads && this_threads->from_init && !this_threads->fork_guard.inherited()) {
    reject_argument("this thread has already called init; call finalize first");
  }
  this_threads.emplace(Communicator::join(settings), true);
}

Communicator& current() {
  if (!this_threads || (!this_threads->from_init && this_threads->fork_guard.inherited())) {
    if (resolve(WorkerSettings{}).backend != BackendKind::solo) {
      reject_argument("this process belongs to a job, but this thread has no communicator; call init on it first");
    }
    this_threads.emplace(Communicator::join(), false);
  }
  return this_threads->communicator;
}

void finalize() {
  if (!this_threads) return;
  try {
    this_threads->communicator.leave();
  } catch (const InUse&) {
    throw;
  } catch (...) {
    this_threads.reset();
    throw;
  }
  this_threads.reset();
}

}  // namespace rallypoint
