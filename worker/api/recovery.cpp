#include <fmt/format.h>
#include <rallypoint/worker.hpp>

#include <algorithm>

#include "worker/api/group_handle.hpp"

namespace rallypoint {
namespace {

using namespace detail;

/// What one rank tells the others of its checkpoint.
struct CheckpointSummary {
  std::uint64_t version = 0;
  std::uint64_t size = 0;
  std::uint64_t digest = 0;
  /// Whether this rank was told that there had been a checkpoint. Sharing it makes all ranks decide alike.
  std::uint64_t state_is_due = 0;
};

Group& whole_group_in(GroupHandle* handle, std::string_view call) {
  Group& group = group_in(handle);
  if (group.is_whole()) return group;
  reject_argument(fmt::format("{} was called on {}; call it on the whole group", call, describe(group.identity())));
}

void expect_unfinished(const Worker& worker, std::string_view call) {
  if (!worker.has_finished) return;
  reject_argument(fmt::format(
      "{} was called after finish, when the work is committed and nothing can be recovered any more; recover ends with "
      "finish, so do all the work in one recover",
      call));
}

/// What they have yet to write would be missing from the state, or from the work that is committed.
void expect_no_open_requests(const Worker& worker, std::string_view call) {
  const std::size_t open = worker.open_requests;
  if (open == 0) return;
  worker.backend().raise_if_failed();
  reject_argument(fmt::format("{} was called while {} request{} open; wait for all first", call, open,
                              open == 1 ? " is" : "s are"));
}

void expect_checked_device_calls(const Worker& worker) {
  if (!worker.groups.has_unchecked_device_calls()) return;
  reject_argument("device calls have not been checked yet, so their output may be wrong; call synchronize first");
}

}  // namespace

bool Communicator::can_rejoin() const {
  const Worker& worker = *existing(handle_).worker;
  if (handle_->fork_guard.inherited() || worker.has_left || worker.has_finished) return false;
  return worker.failure() && worker.backend().can_rejoin();
}

bool Communicator::can_recover_from(ErrorCode caught) const {
  return can_rejoin() && caught == handle_->worker->failure()->code;
}

void Communicator::rejoin() {
  Group& group = whole_group_in(handle_, "rejoin");
  Worker& worker = group.worker();
  group.expect_open();
  worker.end_requests();
  const Group::Turn turn(group);
  expect_unfinished(worker, "rejoin");
  if (!worker.failure()) reject_argument("this group has not failed; call rejoin only after peer_lost");
  try {
    worker.rejoin();
  } catch (...) {
    worker.fail_after_exception("rejoin");
    throw;
  }
}

void Communicator::checkpoint(const void* state, std::size_t size) {
  Group& group = whole_group_in(handle_, "checkpoint");
  Worker& worker = group.worker();
  expect_no_open_requests(worker, "checkpoint");
  const Group::Turn turn(group);
  expect_unfinished(worker, "checkpoint");
  expect_memory(state, size, "the state");
  // What a failed call left in its buffer must never replace good state.
  group.throw_if_failed();
  expect_checked_device_calls(worker);
  worker.checkpoint.advance({static_cast<const std::byte*>(state), size}, worker.backend().membership().recovers);
  worker.backend().note_checkpoint();
}

std::optional<Bytes> Communicator::restore(const CallOptions& options) {
  Group& group = whole_group_in(handle_, "restore");
  Backend& backend = group.worker().backend();
  const Group::Turn turn(group);
  expect_unfinished(group.worker(), "restore");
  expect_host(options);
  const CallOptions labelled{.label = options.label.empty() ? "restore" : options.label, .timeout = options.timeout};
  Checkpoint& own = group.worker().checkpoint;

  // With a digest, the survey fails if two ranks hold different bytes as the newest version.
  own.add_digest();
  const CheckpointSummary mine{own.version(), own.state().size(), own.digest(),
                               backend.membership().checkpointed ? 1U : 0U};
  std::vector<CheckpointSummary> all(group.size());
  Operation& survey = begin_operation(group, CallKind::allgather, labelled);
  survey.input = std::as_bytes(std::span(&mine, 1));
  survey.output = std::as_writable_bytes(std::span(all));
  survey.call.count = sizeof mine;
  group.run(survey);

  const auto newest = std::ranges::max_element(all, {}, &CheckpointSummary::version);
  if (newest->version == 0) {
    if (std::ranges::none_of(all, &CheckpointSummary::state_is_due)) return {};
    raise(backend.fail({ErrorCode::state_lost,
                        "every worker that held a checkpoint is gone; start the job again, from state saved on disk"}));
  }
  // A transfer that fails halfway must leave the older checkpoint whole.
  const bool is_behind = own.version() != newest->version;
  Bytes state = is_behind ? Bytes(newest->size) : Bytes(own.state().begin(), own.state().end());
  if (std::ranges::min(all, {}, &CheckpointSummary::version).version != newest->version) {
    Operation& transfer = begin_operation(group, CallKind::broadcast, labelled);
    transfer.output = state;
    transfer.call.count = state.size();
    transfer.call.root = static_cast<int>(newest - all.begin());
    group.run(transfer);
    if (is_behind) own.adopt(state, newest->version, newest->digest);
  }
  // The tracker may be a replacement that has not heard of it.
  backend.note_checkpoint();
  return state;
}

void Communicator::finish(const CallOptions& options) {
  Group& group = whole_group_in(handle_, "finish");
  Worker& worker = group.worker();
  expect_no_open_requests(worker, "finish");
  const Group::Turn turn(group);
  group.throw_if_failed();
  if (group.devices.unsynchronized()) {
    Operation& check = begin_operation(group, CallKind::synchronize, options);
    group.stamp(check);
    group.devices.synchronize(check, options.cuda);
  }
  if (worker.has_finished) return;
  expect_checked_device_calls(worker);
  group.run(begin_operation(group, CallKind::finish, options));
  worker.has_finished = true;
  worker.checkpoint = {};
}

void Communicator::recover(const std::function<void(const std::optional<Bytes>&)>& body) {
  if (!body) reject_argument("body is empty; expected a function that does the work");
  Group& group = whole_group_in(handle_, "recover");
  Worker& worker = group.worker();
  {
    // A call from a callback is refused here, before it could abort the job.
    const Group::Turn turn(group);
    expect_unfinished(worker, "recover");
  }
  if (worker.is_recovering.exchange(true)) {
    throw InUse("recover was called inside recover, whose work it would commit too soon; do all the work in one");
  }
  const auto clear = [](std::atomic<bool>* flag) { *flag = false; };
  const std::unique_ptr<std::atomic<bool>, decltype(clear)> until_return(&worker.is_recovering);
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
