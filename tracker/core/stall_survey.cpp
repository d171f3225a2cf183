#include "tracker/core/stall_survey.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "common/protocol/diagnosis.hpp"

namespace rallypoint::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration time_for_a_third_rank = 1s;
/// For a waiting thread to notice what a peer did just before it left.
constexpr Duration time_to_settle = 200ms;

Duration round_period(std::size_t asked) { return 400ms + 1ms * static_cast<int>(asked); }

bool stalls_outside_whole_group(const Member* member) {
  const Activity& activity = member->activity;
  return member->is_present() && member->stalled &&
         (!activity.messages.empty() || std::ranges::any_of(activity.groups, &GroupActivity::is_waiting));
}

}  // namespace

std::optional<Failure> StallSurvey::on_tick(Instant now) {
  if (cycle_ && !still_stands(*cycle_)) {
    if (std::exchange(is_cycle_confirmed_, false)) out_.log(LogLevel::info, "the cycle of waits has ended");
    cycle_.reset();
  }
  if (round_) {
    const auto has_answered = [this](const Member* member) {
      return !member->is_present() || member->watch.answered_probe >= round_->probe;
    };
    const bool is_late = now - round_->start >= 2 * round_period(round_->asked.size());
    if (!is_late && !std::ranges::all_of(round_->asked, has_answered)) return {};
    if (std::optional<Failure> failure = end_round(now)) return failure;
  }
  if (is_round_due(now)) start_round(now);
  return {};
}

bool StallSurvey::is_round_due(Instant now) const {
  constexpr int most_periods = 4;
  const int periods = has_changed_ || tie_since_ ? 1 : std::min(1 + quiet_rounds_, most_periods);
  if (now - last_round_.start < periods * round_period(last_round_.asked.size())) return false;
  const auto has_questions = [](const Member* member) { return !member->watch.questions.empty(); };
  return std::ranges::any_of(group_, stalls_outside_whole_group) || std::ranges::any_of(group_, has_questions);
}

void StallSurvey::start_round(Instant now) {
  quiet_rounds_ = std::exchange(has_changed_, false) ? 0 : quiet_rounds_ + 1;
  std::vector<bool> had_questions;
  for (const Member* member : group_) had_questions.push_back(!member->watch.questions.empty());
  choose_questions(group_, turns_++);
  round_ = {.probe = out_.next_probe(), .start = now};
  for (Member* member : group_) {
    Member::Watch& watch = member->watch;
    // A rank that starts to wait says so by itself, so the others need not be asked whether they do.
    const bool is_involved = !watch.stalls.empty() || !watch.questions.empty();
    if (!member->is_present() || (!is_involved && !had_questions[static_cast<std::size_t>(*member->rank)])) continue;
    for (const auto& [stall, since] : watch.stalls) round_->calls.emplace(stall.group.id, stall.call.number);
    // Probes must not pile up before a member that is slow. A lost connection may have taken one, though.
    if (watch.answered_probe < watch.survey_probe && member->last_heard <= last_round_.start) continue;
    watch.survey_probe = round_->probe;
    round_->asked.push_back(member);
    send_probe(out_, *member, round_->probe);
  }
}

std::optional<Failure> StallSurvey::end_round(Instant now) {
  last_round_ = std::move(*round_);
  round_.reset();
  look_for_cycle();
  return find_mismatch_in_answers(now);
}

std::optional<Failure> StallSurvey::find_mismatch_in_answers(Instant now) {
  const bool is_settled = !has_departure_since(group_, last_round_.start - time_to_settle);
  has_changed_ = has_changed_ || !is_settled;
  const std::vector<RankSnapshot> ranks = snapshots_of(group_, is_settled ? last_round_.probe : 0);
  if (std::optional<Failure> mismatch = find_mismatch(ranks)) {
    tie_since_ = tie_since_.value_or(last_round_.start);
    if (now - *tie_since_ < time_for_a_third_rank && awaits_a_third_rank(ranks)) return {};
    return mismatch;
  }
  tie_since_.reset();
  if (std::optional<Failure> failure = find_missing_sender(ranks)) return failure;
  return find_missing_receiver(ranks);
}

void StallSurvey::look_for_cycle() {
  Cycle cycle{WaitGraph(find_waits(snapshots_of(group_)), size()).any_cycle()};
  for (const WaitStep& step : cycle.steps) {
    // Reports of different ages can show a cycle that never was.
    if (at(step.waiter).watch.answered_probe < last_round_.probe) return;
    cycle.starts.push_back(at(step.waiter).stalled_since(step.stall).value_or(never));
  }
  const auto ranks_of = [](const WaitStep& step) { return std::pair(step.waiter, step.awaited); };
  const bool is_same = cycle_ && cycle.starts == cycle_->starts &&
                       std::ranges::equal(cycle.steps, cycle_->steps, {}, ranks_of, ranks_of);
  const bool was_confirmed = std::exchange(is_cycle_confirmed_, is_same);
  cycle_ = cycle.steps.empty() ? std::nullopt : std::optional(std::move(cycle));
  if (!is_same || was_confirmed) return;
  // A program may do this in every step, and mean it.
  const bool is_news = std::has_single_bit(out_.count(action::Outbox::Topic::cycle));
  out_.log(is_news ? LogLevel::warning : LogLevel::info,
           fmt::format("ranks wait for each other in a cycle: {}; unless another thread or a request ends one of these "
                       "waits, the job will fail at its timeout",
                       describe(cycle_->steps)));
}

bool StallSurvey::still_stands(const Cycle& cycle) const {
  return std::ranges::equal(cycle.steps, cycle.starts, [this](const WaitStep& step, Instant start) {
    return at(step.waiter).is_present() && at(step.waiter).stalled_since(step.stall) == start;
  });
}

void StallSurvey::add_waits_to(JobStatus& status, Instant now) const {
  if (std::ranges::none_of(group_, &Member::stalled)) return;
  std::vector<SharedWait> waits = find_waits(snapshots_of(group_));
  for (SharedWait& wait : waits) {
    // What the members said of the group before this stall would make them look absent.
    const bool is_subgroup_call = wait.stall.group.id != whole_group && !is_message(wait.stall.call);
    if (is_subgroup_call && !last_round_.calls.contains({wait.stall.group.id, wait.stall.call.number})) {
      wait.awaited.clear();
      wait.strangers.clear();
    }
    Instant start = now;
    for (const int rank : wait.waiters) start = std::min(start, at(rank).stalled_since(wait.stall).value_or(now));
    status.waits.push_back({wait, now - start});
  }
  std::ranges::stable_sort(
      status.waits, {}, [](const WaitStatus& each) { return std::pair(each.wait.stall.in_background, -each.elapsed); });

  const WaitGraph graph(std::move(waits), size());
  status.awaited = graph.ends();
  if (is_cycle_confirmed_ && still_stands(*cycle_) && graph.is_stuck(cycle_->steps.front().waiter)) {
    status.cycle = cycle_->steps;
  }
  constexpr std::size_t most_tried = 16;
  for (std::size_t index = 0; index < std::min(status.awaited.size(), most_tried); ++index) {
    WaitChain chain = graph.chain_behind(status.awaited[index]);
    if (chain.size() > status.chain.size()) status.chain = std::move(chain);
  }
}

}  // namespace rallypoint::detail
