#include "worker/api/communicator_state.hpp"

#include <fmt/format.h>

#include <cstddef>
#include <limits>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"

namespace rallypoint {
namespace {

std::unique_ptr<Backend> join_backend(const WorkerConfig& config) {
  switch (config.backend) {
    case BackendKind::tracker:
      return join_tracker(config);
    case BackendKind::in_memory:
    case BackendKind::in_memory_nccl:
      return join_in_memory(config);
    case BackendKind::federated:
      return join_federated(config);
    case BackendKind::solo:
      break;
  }
  return join_solo(config);
}

}  // namespace

Communicator::State::State(const WorkerSettings& settings)
    : config(resolve(settings)), backend(join_backend(config)), devices(*backend, config) {}

Operation& Communicator::State::start(CallKind kind, const CallOptions& options) {
  if (options.label.size() > limits::label_bytes) {
    reject_argument(fmt::format("label has {} bytes; expected at most {}", options.label.size(), limits::label_bytes));
  }
  if (options.timeout && !(options.timeout->count() >= 0)) {
    reject_argument(fmt::format("timeout is {}; expected seconds, or 0 for no limit", options.timeout->count()));
  }
  // A copy keeps the label's storage, and is quicker than building a fresh operation.
  request_ = blank_request_;
  request_.call.kind = kind;
  if (!options.label.empty()) request_.call.label = options.label;
  request_.call.claims.checkpoint_version = checkpoint.digest() == 0 ? 0 : checkpoint.version();
  request_.call.claims.checkpoint_digest = checkpoint.digest();
  if (options.timeout) request_.timeout = to_limit(*options.timeout);
  return request_;
}

void Communicator::State::perform(const std::optional<Cuda>& cuda) {
  if (cuda) {
    throw_if_failed();
    return devices.perform(request_, *cuda);
  }
  request_.call.device_history = devices.history();
  in_backend({}, [this] { backend->perform(request_); });
}

void Communicator::State::fail_after_exception(std::string_view name) noexcept {
  if (!backend->failure()) {
    abort(fmt::format("{} ended with {}", name.empty() ? describe(request_.call) : std::string(name),
                      in_quotes(current_exception_text())));
  }
  devices.reset();
}

void Communicator::State::fail(const Failure& failure) {
  const Failure cause = backend->fail(failure);
  devices.reset();
  raise(cause);
}

void Communicator::State::throw_if_failed() {
  const std::optional<Failure> cause = backend->failure();
  if (!cause) return;
  devices.reset();
  raise(*cause);
}

void Communicator::State::expect_unfinished(std::string_view call) const {
  if (!has_finished) return;
  reject_argument(fmt::format(
      "{} was called after finish, when the work is committed and nothing can be recovered any more; recover ends with "
      "finish, so do all the work in one recover",
      call));
}

Stats Communicator::State::stats() const {
  if (fork_guard.inherited()) refuse_call();
  const std::shared_lock keep_alive(lifetime_mutex_);
  const Activity activity = backend->activity();
  return {.calls = backend->calls().total_calls(),
          .bytes_sent = activity.bytes_sent,
          .bytes_received = activity.bytes_received,
          .time_waiting = activity.time_waiting,
          .device_calls_enqueued = activity.device_calls_enqueued,
          .device_calls_completed = activity.device_calls_completed};
}

std::byte* Communicator::State::staging(std::size_t size) {
  if (staging_.size() < size) staging_ = Bytes(size);
  return staging_.data();
}

void Communicator::State::abort(std::string_view message) noexcept {
  if (fork_guard.inherited()) return;
  const std::shared_lock keep_alive(lifetime_mutex_);
  if (has_left) return;
  const std::string text = printable_lines(shortened(message, limits::message_bytes));
  backend->fail(blame(ErrorCode::aborted, backend->who(), text.empty() ? "aborted" : "aborted: " + text));
}

void Communicator::State::leave() {
  if (fork_guard.inherited() || has_left) return;
  if (is_recovering) throw InUse("this communicator is in recover; leave it once that has returned");
  const CallGuard guard(*this);
  // `abort` must still be able to end the wait for the devices.
  std::exception_ptr device_error;
  try {
    devices.leave();
  } catch (const Error&) {
    device_error = std::current_exception();
  }
  has_left = true;
  checkpoint = {};
  staging_ = Bytes();
  backend->leave();
  if (device_error) std::rethrow_exception(device_error);
}

void Communicator::State::end() noexcept {
  if (!has_left) leave_or_abort();
  const std::lock_guard all_gone(lifetime_mutex_);
}

void Communicator::State::leave_or_abort() noexcept {
  // Each thread has its own count. The exception's text is out of reach until something catches it.
  const int exceptions_before = std::this_thread::get_id() == joining_thread_ ? exceptions_at_join_ : 0;
  if (std::uncaught_exceptions() > exceptions_before) abort("an exception left the scope of its communicator");
  const bool had_failed = backend->failure().has_value();
  try {
    leave();
  } catch (const std::exception& error) {
    if (!had_failed) config.log.error(error.what());
  }
}

void Communicator::State::refuse_call() const {
  if (fork_guard.inherited()) {
    reject_argument("this communicator belongs to the process that this one was forked from; join a group of its own");
  }
  if (has_left) reject_argument("this communicator has left its group; join again for a new one");
  throw InUse("this communicator is in another call; use it from one thread at a time, and not from a callback");
}

std::string detail::current_exception_text() {
  try {
    // A cancelled thread unwinds by an exception that has no pointer, and that must not be caught for good.
    if (const std::exception_ptr exception = std::current_exception()) std::rethrow_exception(exception);
  } catch (const std::exception& error) {
    return error.what();
  } catch (const char* text) {
    return text;
  } catch (const std::string& text) {
    return text;
  } catch (...) {  // It has no text.
  }
  return "an exception that is no std::exception";
}

void detail::expect_memory(const void* data, std::size_t size, std::string_view name) {
  if (data == nullptr && size != 0) reject_argument(fmt::format("{} is null; expected {} bytes there", name, size));
  if (size > std::numeric_limits<std::ptrdiff_t>::max()) {
    reject_argument(fmt::format("{} has a size of {} bytes, which no memory holds; is it negative?", name, size));
  }
}

}  // namespace rallypoint
