#include "worker/core/session.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/base/text.hpp"

namespace rallypoint {
namespace {

// Long enough for the tracker's own inquiry on a busy machine.
constexpr std::chrono::seconds answer_time{5};

}  // namespace

Session::Session(WorkerConfig config, wire::Join self, std::function<Activity()> activity, Instant now)
    : config_(std::move(config)),
      self_(std::move(self)),
      activity_(std::move(activity)),
      needed_since_(now),
      join_deadline_(now + config_.join_timeout) {
  self_.attempt = config_.attempt;
  self_.timeout = config_.timeout;
  self_.shared_memory = config_.shared_memory;
  dial();
}

void Session::on_assignment(const wire::Assignment& assignment) {
  if (stage_ != Stage::joining || assignment.generation <= assignment_.generation) return;
  assignment_ = assignment;
  history_.assigned = assignment.generation;
  history_.local_rank = assignment.local_rank;
  history_.home = assignment.home;
  history_.restarts = assignment.restarts;
  history_.checkpointed = history_.checkpointed || assignment.checkpointed;
  stage_ = Stage::linking;
  request_.reset();
  untold_.reset();
  errands_.emplace_back(errand::LinkUp{assignment, *terms_});
}

void Session::on_linked(int generation) {
  if (stage_ != Stage::linking || generation != assignment_.generation) return;
  request_ = wire::Linked{generation};
  send(*request_);
}

void Session::on_start() {
  if (stage_ != Stage::linking || !request_) return;
  stage_ = Stage::running;
  request_.reset();
  join_deadline_ = never;
  // Our join_timeout may have crossed this on the way, and the tracker will have ignored it.
  if (guess_ && guess_->code == ErrorCode::timeout) guess_.reset();
  history_.generation = assignment_.generation;
  history_.rank = assignment_.placement.rank;
  history_.world_size = assignment_.placement.world_size;
}

void Session::on_goodbye(const wire::Goodbye& goodbye) {
  finished_ = goodbye.finished;
  request_.reset();
  close_line();
}

void Session::on_verdict(const wire::Failed& failed) {
  if (stage_ == Stage::left) return;
  // A tracker that replaces this one would otherwise carry on with the generation.
  if (failed.can_rejoin) untold_ = wire::Abort{failed.generation, failed.cause};
  // Our own abort is still on its way, and will end the job.
  if (failed.can_rejoin && guess_ && guess_->code == ErrorCode::aborted) return;
  if (stage_ == Stage::failed && failed.can_rejoin) return;
  fail(failed.cause, failed.can_rejoin);
}

void Session::on_tick(Instant now) {
  if (now >= answer_deadline_) {
    if (leaving_) close_line();
    settle_for_guess();
  }
  if (now >= join_deadline_ && is_forming()) {
    join_deadline_ = never;
    const std::string limit = "within " + describe(config_.join_timeout);
    await_verdict(wire::Trouble{.kind = wire::Trouble::Kind::join_timeout, .limit = config_.join_timeout},
                  unreachable_tracker(ErrorCode::timeout, limit), now);
  }
  if (now >= tracker_deadline()) {
    fail(unreachable_tracker(ErrorCode::tracker_lost, "again within " + describe(terms_->rejoin_timeout)), false);
  }
  if (now >= line_deadline_) {
    if (line_ == Line::resting) {
      dial();
    } else if (line_ == Line::up) {
      lose_line("silent for " + describe(terms_->heartbeat_timeout), now);
    } else {
      errands_.emplace_back(errand::HangUp{});
      lose_line("it does not answer the handshake", now);
    }
  }
  if (line_ == Line::up && now >= next_heartbeat_) {
    next_heartbeat_ = now + terms_->heartbeat_period;
    send_heartbeat();
  }
}

Instant Session::next_deadline() const {
  return std::min({answer_deadline_, is_forming() ? join_deadline_ : never, tracker_deadline(), line_deadline_,
                   line_ == Line::up ? next_heartbeat_ : never});
}

Instant Session::tracker_deadline() const {
  const bool needs_tracker = terms_ && line_ != Line::up && (request_ || is_forming());
  return needs_tracker ? needed_since_ + terms_->rejoin_timeout : never;
}

void Session::complain(wire::Trouble trouble, Failure guess, Instant now) {
  if (stage_ != Stage::linking && stage_ != Stage::running) return;
  trouble.generation = assignment_.generation;
  trouble.activity = activity_();
  await_verdict(std::move(trouble), std::move(guess), now);
}

void Session::abort(const Failure& cause, Instant now) {
  if (stage_ == Stage::left || (stage_ == Stage::failed && !can_rejoin_)) return;
  if (stage_ == Stage::failed) {
    // We are giving up on a recovery, and the reason is still the loss that began it.
    send(wire::Leave{assignment_.generation, activity_()});
    return fail(*failure_, false);
  }
  guess_.reset();
  await_verdict(wire::Abort{assignment_.generation, cause}, cause, now);
}

void Session::await_verdict(wire::Message report, Failure guess, Instant now) {
  if (guess_) return;
  guess_ = std::move(guess);
  if (line_ != Line::up) return settle_for_guess();
  send(std::move(report));
  answer_deadline_ = now + answer_time;
}

void Session::settle_for_guess() {
  answer_deadline_ = never;
  if (!guess_) return;
  untold_ = wire::Abort{assignment_.generation, *guess_};
  send_last_words(*untold_);
  fail(*guess_, terms_ && terms_->recovers && guess_->code == ErrorCode::peer_lost && line_ != Line::closed);
}

void Session::fail(Failure cause, bool can_rejoin) {
  guess_.reset();
  request_.reset();
  if (!leaving_) answer_deadline_ = never;
  errands_.emplace_back(errand::Interrupt{});
  if (can_rejoin && is_forming()) return ask_to_rejoin();
  stage_ = Stage::failed;
  failure_ = std::move(cause);
  can_rejoin_ = can_rejoin;
  if (can_rejoin) return;
  send_heartbeat();  // For the tracker's log of everyone's last calls.
  close_line();
}

void Session::rejoin(Instant now) {
  if (!can_rejoin()) return;
  needed_since_ = now;
  join_deadline_ = now + config_.join_timeout;
  ask_to_rejoin();
}

void Session::ask_to_rejoin() {
  stage_ = Stage::joining;
  failure_.reset();
  stalled_ = false;
  request_ = wire::Rejoin{assignment_.generation, history_.checkpointed};
  send(*request_);
}

void Session::ask(wire::Message request, Instant now) {
  if (stage_ != Stage::running) return;
  if (line_ == Line::closed) return fail(unreachable_tracker(ErrorCode::tracker_lost, "any more"), false);
  needed_since_ = now;
  request_ = std::move(request);
  send(*request_);
}

void Session::offer(DeviceOffer offer, Instant now) {
  nccl_id_.reset();
  ask(wire::Offer{assignment_.generation, std::move(offer), activity_()}, now);
}

void Session::finish(Instant now) {
  if (!finished_) ask(wire::Finish{assignment_.generation, activity_()}, now);
}

void Session::leave(Instant now) {
  leaving_ = true;
  send_last_words(wire::Leave{assignment_.generation, activity_()});
  if (line_ != Line::up) return close_line();
  answer_deadline_ = now + answer_time;
}

void Session::set_stalled(bool stalled) {
  stalled_ = stalled;
  send_heartbeat();
}

void Session::print(std::string text) {
  if (line_ == Line::up) return send(wire::Print{std::move(text)});
  errands_.emplace_back(errand::Print{fmt::format("[{}] {}", assignment_.placement.rank, text)});
}

void Session::note_checkpoint() {
  if (!std::exchange(history_.checkpointed, true)) send_heartbeat();
}

Who Session::who() const {
  return {assignment_.generation < 0 ? std::nullopt : std::optional(assignment_.placement.rank), self_.task_id,
          self_.host};
}

Who Session::who_is(int peer) const {
  const auto found = std::ranges::find(assignment_.peers, peer, [](const wire::Peer& each) { return each.who.rank; });
  return found == assignment_.peers.end() ? Who{.rank = peer} : found->who;
}

Failure Session::guess_at(const wire::Trouble& trouble) const {
  const int rank = assignment_.placement.rank;
  const Activity activity = activity_();
  const std::string call = activity.recent.empty()
                               ? "no call"
                               : fmt::format("call {}, {}", activity.calls_entered(), describe(activity.recent.back()));
  if (trouble.kind == wire::Trouble::Kind::disagreement) {
    return blame(
        ErrorCode::mismatch, who_is(trouble.peer),
        fmt::format("is not in the same call as rank {} ({}); every rank must make the same calls", rank, call), rank);
  }
  if (trouble.kind == wire::Trouble::Kind::call_timeout) {
    // The peer that we wait on may itself be waiting, so nobody is named.
    return {ErrorCode::timeout,
            fmt::format("rank {} waited {} in {}, and no tracker could say for whom; look for a frozen or slow worker",
                        rank, describe(trouble.limit), call)};
  }
  return blame(ErrorCode::peer_lost, who_is(trouble.peer),
               fmt::format("lost its link to rank {} ({}), and no tracker could say why; check that process", rank,
                           trouble.detail),
               rank);
}

}  // namespace rallypoint
