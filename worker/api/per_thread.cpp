#include <rallypoint/worker.hpp>

#include <optional>
#include <utility>

#include "worker/api/state.hpp"

namespace rallypoint {
namespace {

struct ThreadCommunicator {
  Communicator communicator;
  /// Otherwise `current` made it, to run alone.
  bool from_init;
  Birthplace birth{};
};

thread_local std::optional<ThreadCommunicator> this_threads;

}  // namespace

void init(const WorkerSettings& settings) {
  if (this_threads && this_threads->from_init && !this_threads->birth.inherited()) {
    reject_argument("this thread has already called init; call finalize first");
  }
  this_threads = ThreadCommunicator{Communicator::join(settings), true};
}

Communicator& current() {
  if (!this_threads || (!this_threads->from_init && this_threads->birth.inherited())) {
    if (resolve(WorkerSettings{}).backend != BackendKind::solo) {
      reject_argument("this process belongs to a job, but this thread has no communicator; call init on it first");
    }
    this_threads = ThreadCommunicator{Communicator::join(), false};
  }
  return this_threads->communicator;
}

void finalize() {
  if (std::optional<ThreadCommunicator> ended = std::exchange(this_threads, std::nullopt)) ended->communicator.leave();
}

}  // namespace rallypoint
