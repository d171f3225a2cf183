#include <rallypoint/watcher.hpp>

#include "common/base/descriptor.hpp"
#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "worker/control/tracker_client.hpp"
#include "worker/watcher/watched_calls.hpp"

namespace rallypoint {
namespace detail {
namespace {

/// For the rank whose fault this one has seen to be found dead, or to give its own reason.
constexpr std::chrono::seconds time_for_the_first_cause{1};
/// Ranks that come a moment later would otherwise wait for this one, and mistake its next group for this.
constexpr std::chrono::seconds time_for_the_group_to_form{1};

WorkerConfig watchers_config(const WorkerSettings& settings) {
  constexpr int default_dials = 5;
  WorkerConfig config = resolve(settings);
  if (config.backend != BackendKind::tracker) reject_argument("a watcher needs a tracker, and none is set");
  config.watches = true;
  // The other library has time limits of its own. The tracker was listening before this process began.
  config.join_timeout = forever;
  config.retry = config.retry.value_or(default_dials);
  // A worker's warnings are about calls that a watcher does not make.
  if (config.log.threshold == LogLevel::warning) config.log.threshold = LogLevel::error;
  return config;
}

bool has_ended(const Session& session) { return session.failure() || session.stage() == Session::Stage::left; }

std::string as_reason(std::string_view text) { return printable_lines(shortened(text, limits::message_bytes)); }

}  // namespace
}  // namespace detail

using detail::Instant;
using detail::Session;

class Watcher::State {
 public:
  explicit State(const WorkerSettings& settings) : client(detail::watchers_config(settings), calls) {}

  void report_stalls() {
    client.tell([this](Session& session, Instant /*now*/) { session.note_stalls(calls.is_stalled()); });
  }

  /// In a forked child the threads are gone, and the locks may be held.
  detail::ForkGuard fork_guard;
  detail::WatchedCalls calls;
  detail::TrackerClient client;
};

Watcher::Watcher(const WorkerSettings& settings) : state_(std::make_unique<State>(settings)) {}

Watcher::~Watcher() {
  leave();
  if (state_->fork_guard.inherited()) std::ignore = state_.release();
}

int Watcher::add_group(const std::vector<int>& ranks, std::string_view name) {
  return state_->fork_guard.inherited() ? 0 : state_->calls.add_group(ranks, name);
}

void Watcher::drop_group(int group) {
  if (!state_->fork_guard.inherited() && state_->calls.drop_group(group)) state_->report_stalls();
}

void Watcher::note_call(int group, const Collective& call) {
  if (!state_->fork_guard.inherited() && state_->calls.note_call(group, call)) state_->report_stalls();
}

void Watcher::note_messages(const std::vector<Message>& stalled) {
  if (!state_->fork_guard.inherited() && state_->calls.note_messages(stalled)) state_->report_stalls();
}

void Watcher::note_watchdog() { state_->calls.note_watchdog(); }

void Watcher::abort(std::string_view reason) {
  if (state_->fork_guard.inherited()) return;
  state_->client.tell([&](Session& session, Instant now) {
    session.abort(blame(ErrorCode::aborted, session.who(), "aborted: " + detail::as_reason(reason)), now);
  });
  state_->client.await(detail::has_ended, detail::forever);
}

std::string Watcher::explain(std::string_view error) {
  if (state_->fork_guard.inherited()) return {};
  detail::TrackerClient& client = state_->client;
  client.await(detail::has_ended, detail::time_for_the_first_cause);
  client.tell([&](Session& session, Instant now) { session.report_watched_error(detail::as_reason(error), now); });
  client.await(detail::has_ended, detail::forever);
  return client.failure().value_or(detail::Failure{}).message;
}

std::optional<std::string> Watcher::problem() const {
  if (state_->fork_guard.inherited()) return {};
  return state_->client.read([](const Session& session) -> std::optional<std::string> {
    const std::optional<detail::Failure>& failure = session.failure();
    const bool is_verdict = failure && session.was_welcomed() && failure->code != ErrorCode::refused &&
                            failure->code != ErrorCode::tracker_lost;
    if (!failure || is_verdict) return {};
    return failure->message;
  });
}

void Watcher::leave() {
  if (state_->fork_guard.inherited()) return;
  detail::TrackerClient& client = state_->client;
  const auto has_formed = [](const Session& session) {
    return session.stage() == Session::Stage::running || detail::has_ended(session);
  };
  client.await(has_formed, detail::time_for_the_group_to_form);
  client.tell([](Session& session, Instant now) { session.leave(now); });
  client.await([](const Session& session) { return session.stage() == Session::Stage::left; }, detail::forever);
  client.flush();
}

}  // namespace rallypoint
