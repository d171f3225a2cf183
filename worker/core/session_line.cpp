#include <fmt/core.h>

#include <algorithm>

#include "common/base/limits.hpp"
#include "common/base/overloaded.hpp"
#include "common/base/secrets.hpp"
#include "common/base/text.hpp"
#include "worker/core/session.hpp"

namespace rallypoint {
namespace {

using namespace std::chrono_literals;

/// Doubles from 10 ms to a second. The jitter keeps a thousand workers from calling in step.
Duration back_off(int dials, std::uint64_t seed) {
  const Duration ceiling = std::min<Duration>(10ms * (1U << static_cast<unsigned>(std::min(dials, 10))), 1s);
  return ceiling / 2 + ceiling / 2048 * static_cast<int>(mix(seed, static_cast<std::uint64_t>(dials)) % 1024);
}

}  // namespace

void Session::dial() {
  line_ = Line::dialing;
  line_deadline_ = never;
  ++dials_;
  errands_.emplace_back(errand::Dial{});
}

void Session::on_connected(Instant now) {
  if (line_ != Line::dialing) return;
  line_ = Line::greeting;
  line_deadline_ = now + limits::handshake_time;
  errands_.emplace_back(errand::Send{wire::make_hello(nonces_)});
}

void Session::on_disconnected(const std::string& reason, Instant now) {
  if (line_ != Line::closed && line_ != Line::resting) lose_line(reason, now);
}

void Session::on_message(const wire::Message& message, Instant now) {
  if (line_ == Line::greeting || line_ == Line::proving) {
    const auto* challenge = std::get_if<wire::Challenge>(&message);
    const auto* welcome = std::get_if<wire::Welcome>(&message);
    if (const auto* refusal = std::get_if<wire::Refusal>(&message)) on_refusal(refusal->reason);
    if (challenge != nullptr && line_ == Line::greeting) on_challenge(*challenge);
    if (welcome != nullptr && line_ == Line::proving) on_welcome(*welcome, now);
    return;
  }
  if (line_ != Line::up) return;
  line_deadline_ = now + terms_->heartbeat_timeout;
  std::visit(Overloaded{
                 [&](const wire::Assignment& assignment) { on_assignment(assignment); },
                 [&](const wire::Start& start) {
                   if (start.generation == assignment_.generation) on_start();
                 },
                 [&](const wire::Probe& probe) {
                   if (probe.number <= probe_) return;
                   probe_ = probe.number;
                   send_heartbeat();
                 },
                 [&](const wire::NcclId& relayed) {
                   const auto* offer = request_ ? std::get_if<wire::Offer>(&*request_) : nullptr;
                   if (offer == nullptr || offer->generation != relayed.generation) return;
                   if (offer->activity.calls_entered() != relayed.call) return;
                   nccl_id_ = relayed.id;
                   request_.reset();
                 },
                 [&](const wire::Failed& failed) { on_verdict(failed); },
                 [&](const wire::Goodbye& goodbye) { on_goodbye(goodbye); },
                 [](const auto& /*not for a worker*/) {},
             },
             message);
}

void Session::on_challenge(const wire::Challenge& challenge) {
  if (const std::optional<std::string> objection = wire::objection_to(challenge, config_.token))
    return on_refusal(*objection);
  if (self_.task_id.empty()) {
    const auto fits = [&](const TaskIdCandidate& each) {
      return each.job_size.value_or(challenge.workers) == challenge.workers;
    };
    const auto chosen = std::ranges::find_if(config_.task_ids, fits);
    const bool made_up = chosen == config_.task_ids.end();
    self_.task_id =
        made_up ? fmt::format("{}-{}-{}", self_.host, self_.pid, self_.instance.substr(0, 8)) : chosen->task_id;
    self_.task_id_source = made_up ? "" : chosen->source;
  }
  nonces_.tracker = challenge.nonce;
  wire::Join join = self_;
  join.proof = nonces_.callers_proof(config_.token);
  if (terms_) join.history = history_;
  line_ = Line::proving;
  errands_.emplace_back(errand::Send{std::move(join)});
}

void Session::on_welcome(const wire::Welcome& welcome, Instant now) {
  if (!same_secret(welcome.proof, nonces_.trackers_proof(config_.token, welcome.job))) {
    return on_refusal("it could not prove that it holds the token; check `tracker`");
  }
  const bool is_return = terms_.has_value();
  terms_ = welcome;
  history_.job = welcome.job;
  line_ = Line::up;
  line_deadline_ = now + welcome.heartbeat_timeout;
  next_heartbeat_ = now + welcome.heartbeat_period;
  dials_ = 0;
  probe_ = 0;
  has_warned_ = false;
  if (!is_return) return;
  errands_.emplace_back(errand::Log{LogLevel::info, "the tracker is back"});
  if (untold_) send(*untold_);
  if (request_) send(*request_);
  send_heartbeat();
}

void Session::on_refusal(const std::string& reason) {
  const std::string why = printable(reason);
  close_line();
  last_problem_ = why;
  if (!terms_) {
    fail({ErrorCode::refused, fmt::format("cannot join the tracker at {}: {}", to_string(config_.tracker), why)},
         false);
  } else if (request_ || stage_ != Stage::running) {
    fail(unreachable_tracker(ErrorCode::tracker_lost, "any more"), false);
  } else {
    errands_.emplace_back(errand::Log{LogLevel::info, "going on without a tracker: " + why});
  }
}

void Session::lose_line(const std::string& reason, Instant now) {
  last_problem_ = reason;
  if (line_ == Line::up) needed_since_ = now;
  if (line_ == Line::up && !std::exchange(has_warned_, true)) {
    errands_.emplace_back(errand::Log{
        LogLevel::warning, fmt::format("lost the tracker at {} ({}); collectives go on, but failures may go unnamed",
                                       to_string(config_.tracker), reason)});
  }
  if (!terms_ && now - needed_since_ >= 10s && !std::exchange(has_warned_, true)) {
    errands_.emplace_back(errand::Log{LogLevel::warning, fmt::format("still trying to reach the tracker at {}: {}",
                                                                     to_string(config_.tracker), reason)});
  }
  line_ = Line::resting;
  line_deadline_ = now + back_off(dials_, std::hash<std::string>{}(self_.instance));
  if (leaving_) close_line();
  settle_for_guess();
  if (!terms_ && config_.retry && dials_ >= *config_.retry && stage_ == Stage::joining) {
    fail(unreachable_tracker(ErrorCode::timeout, fmt::format("in {} attempt{}", dials_, dials_ == 1 ? "" : "s")),
         false);
  }
}

void Session::close_line() {
  if (leaving_) stage_ = Stage::left;
  if (line_ != Line::closed) errands_.emplace_back(errand::HangUp{});
  line_ = Line::closed;
  line_deadline_ = never;
}

void Session::send(wire::Message message) {
  if (line_ == Line::up) errands_.emplace_back(errand::Send{std::move(message)});
}

void Session::send_last_words(wire::Message message) {
  if (line_ == Line::up) return send(std::move(message));
  if (line_ != Line::closed) errands_.emplace_back(errand::SendAnyway{std::move(message)});
}

void Session::send_heartbeat() {
  send(wire::Heartbeat{.generation = assignment_.generation,
                       .activity = activity_(),
                       .stalled = stalled_,
                       .probe = probe_,
                       .checkpointed = history_.checkpointed});
}

Failure Session::unreachable_tracker(ErrorCode code, const std::string& how_long) const {
  const std::string_view remedy = terms_ ? "start it again with `resume`, or restart the job"
                                         : "check `tracker`, that it is running, and the firewall; or raise "
                                           "join_timeout or retry";
  return {code, fmt::format("could not reach the tracker at {} {}: {}; {}", to_string(config_.tracker), how_long,
                            last_problem_, remedy)};
}

}  // namespace rallypoint
