#include <rallypoint/worker.hpp>

#include <algorithm>

#include "worker/api/communicator_state.hpp"

namespace rallypoint {
namespace {

/// What one rank tells the others of its checkpoint.
struct CheckpointSummary {
  std::uint64_t version = 0;
  std::uint64_t size = 0;
  std::uint64_t digest = 0;
  /// Whether this rank was told that there had been a checkpoint. Sharing it makes all ranks decide alike.
  std::uint64_t state_is_due = 0;
};

}  // namespace

bool Communicator::can_rejoin() const {
  const State& self = state();
  if (self.fork_guard.inherited() || self.has_left || self.has_finished) return false;
  return self.backend->failure() && self.backend->can_rejoin();
}

bool Communicator::can_recover_from(ErrorCode caught) const {
  return can_rejoin() && caught == state().backend->failure()->code;
}

void Communicator::rejoin() {
  const State::CallGuard self(state());
  self->expect_unfinished("rejoin");
  if (!self->backend->failure()) reject_argument("this group has not failed; call rejoin only after peer_lost");
  self->devices.reset();
  self->in_backend("rejoin", [&] { self->backend->rejoin(); });
}

void Communicator::checkpoint(const void* state, std::size_t size) {
  const State::CallGuard self(this->state());
  self->expect_unfinished("checkpoint");
  expect_memory(state, size, "the state");
  // What a failed call left in its buffer must never replace good state.
  self->throw_if_failed();
  if (self->devices.unsynchronized()) {
    reject_argument("device calls have not been checked yet, so their output may be wrong; call synchronize first");
  }
  self->checkpoint.advance({static_cast<const std::byte*>(state), size}, self->membership().recovers);
  self->backend->note_checkpoint();
}

std::optional<Bytes> Communicator::restore(const CallOptions& options) {
  const State::CallGuard self(state());
  self->expect_unfinished("restore");
  expect_host(options);
  const CallOptions labelled{.label = options.label.empty() ? "restore" : options.label, .timeout = options.timeout};
  Checkpoint& own = self->checkpoint;

  // With a digest, the survey fails if two ranks hold different bytes as the newest version.
  own.add_digest();
  const CheckpointSummary mine{own.version(), own.state().size(), own.digest(),
                               self->membership().checkpointed ? 1U : 0U};
  std::vector<CheckpointSummary> all(self->ranks());
  Operation& survey = self->start(CallKind::allgather, labelled);
  survey.input = std::as_bytes(std::span(&mine, 1));
  survey.output = std::as_writable_bytes(std::span(all));
  survey.call.count = sizeof mine;
  self->perform();

  const auto newest = std::ranges::max_element(all, {}, &CheckpointSummary::version);
  if (newest->version == 0) {
    if (std::ranges::none_of(all, &CheckpointSummary::state_is_due)) return {};
    self->fail({ErrorCode::state_lost,
                "every worker that held a checkpoint is gone; start the job again, from state saved on disk"});
  }
  // A transfer that fails halfway must leave the older checkpoint whole.
  const bool is_behind = own.version() != newest->version;
  Bytes state = is_behind ? Bytes(newest->size) : Bytes(own.state().begin(), own.state().end());
  if (std::ranges::min(all, {}, &CheckpointSummary::version).version != newest->version) {
    Operation& transfer = self->start(CallKind::broadcast, labelled);
    transfer.output = state;
    transfer.call.count = state.size();
    transfer.call.root = static_cast<int>(newest - all.begin());
    self->perform();
    if (is_behind) own.adopt(state, newest->version, newest->digest);
  }
  // The tracker may be a replacement that has not heard of it.
  self->backend->note_checkpoint();
  return state;
}

void Communicator::finish(const CallOptions& options) {
  const State::CallGuard self(state());
  self->throw_if_failed();
  if (self->devices.unsynchronized()) {
    self->devices.synchronize(self->start(CallKind::synchronize, options), options.cuda);
  }
  if (self->has_finished) return;
  Operation& operation = self->start(CallKind::finish, options);
  operation.call.device_history = self->devices.history();
  self->in_backend({}, [&] { self->backend->finish(operation); });
  self->has_finished = true;
  self->checkpoint = {};
}

void Communicator::recover(const std::function<void(const std::optional<Bytes>&)>& body) {
  if (!body) reject_argument("body is empty; expected a function that does the work");
  // A call from a callback, or from a second thread, is refused here, before it could abort the job.
  State::CallGuard(state())->expect_unfinished("recover");
  if (state().is_recovering.exchange(true)) {
    throw InUse("recover was called inside recover, whose work it would commit too soon; do all the work in one");
  }
  const auto clear = [](std::atomic<bool>* flag) { *flag = false; };
  const std::unique_ptr<std::atomic<bool>, decltype(clear)> until_return(&state().is_recovering);
  while (true) {
    try {
      body(restore());
      return finish();
    } catch (const Error& error) {
      if (!can_recover_from(error.code())) {
        abort(error.what());
        throw;
      }
    } catch (...) {
      abort(current_exception_text());
      throw;
    }
    rejoin();
  }
}

}  // namespace rallypoint
