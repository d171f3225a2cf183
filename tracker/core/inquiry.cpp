#include "tracker/core/inquiry.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "tracker/core/watched_errors.hpp"

namespace rallypoint::detail {
namespace {

using SymptomKind = wire::Symptom::Kind;

constexpr std::chrono::seconds shortest_inquiry{1};

}  // namespace

Inquiry::Inquiry(std::span<Member* const> group, int reporter, wire::Symptom symptom, std::uint64_t probe,
                 Duration heartbeat_timeout, Instant now)
    : group_(group),
      reporter_(reporter),
      symptom_(std::move(symptom)),
      probe_(probe),
      start_(now),
      deadline_(now + shortest_inquiry),
      last_deadline_(now + std::min<Duration>(heartbeat_timeout, limits::answer_time) + shortest_inquiry) {
  for (const Member* member : group) {
    if (member->is_present() && (!is_about_a_link() || member->rank == symptom_.peer))
      unanswered_.insert(*member->rank);
  }
  choose_questions(group, 0);
  if (symptom_.group == whole_group || symptom_.group == mailbox_links) return;
  // A call can time out before it counts as stalled, and then no report says who its group's members are.
  for (Member* member : group) {
    std::vector<Question>& questions = member->watch.questions;
    std::erase(questions, Question{symptom_.group});
    questions.insert(questions.begin(), Question{symptom_.group});
  }
}

bool Inquiry::is_about_a_link() const {
  return symptom_.kind == SymptomKind::link_broken || symptom_.kind == SymptomKind::unreachable ||
         symptom_.kind == SymptomKind::link_silent;
}

void Inquiry::note_answer(int rank, Instant now) {
  // The longer this answer took, the longer the next may.
  if (unanswered_.erase(rank) > 0) deadline_ = std::min(last_deadline_, now + shortest_inquiry + 2 * (now - start_));
}

std::optional<Inquiry::Finding> Inquiry::conclude(Instant now) {
  const bool is_early = now < start_ + shortest_inquiry;
  const std::vector<RankSnapshot> ranks = snapshots_of(group_, has_departure_since(group_, start_) ? 0 : probe_);
  if (std::optional<Failure> mismatch = find_mismatch(ranks)) {
    if (is_early && awaits_a_third_rank(ranks)) return {};
    return Finding{std::move(*mismatch)};
  }
  if (symptom_.kind == SymptomKind::watched_error) {
    return Finding{explain_watched_error(group_, reporter_, symptom_.detail, probe_, start_)};
  }
  if (symptom_.kind == SymptomKind::call_timeout) {
    std::vector<RankSnapshot> answers = snapshots_of(group_, probe_);
    answers[static_cast<std::size_t>(reporter_)].is_current = true;
    Failure cause = explain_timeout(answers, reporter_, symptom_);
    const bool may_be_lost = cause.rank && cause.rank != reporter_ && unanswered_.contains(*cause.rank);
    return Finding{std::move(cause), may_be_lost};
  }
  // Whoever has not answered is either slow or lost, and its heartbeats will tell which.
  if (!unanswered_.empty() && now < last_deadline_) {
    deadline_ = std::min(last_deadline_, now + shortest_inquiry);
    return {};
  }
  if (is_about_a_link()) return is_early && is_peer_about_to_go() ? std::nullopt : std::optional(explain_link());
  return Finding{
      blame(ErrorCode::mismatch, at(symptom_.peer).who(),
            fmt::format("is not in the same call{} as {}; every rank must make the same calls in the same order",
                        of_group(symptom_group()), describe(at(reporter_).who())),
            reporter_)};
}

GroupIdentity Inquiry::symptom_group() const {
  for (const Activity* activity : {&symptom_.activity, &at(reporter_).activity, &at(symptom_.peer).activity}) {
    if (const GroupActivity* part = activity->part_in(symptom_.group)) return part->group;
  }
  return {};
}

std::uint64_t Inquiry::progress() const {
  const Activity& activity = symptom_.activity;
  if (const GroupActivity* part = activity.part_in(symptom_.group)) return part->call.value_or(Call{}).number;
  const LinkTraffic* link = symptom_.group == mailbox_links ? activity.link_to(symptom_.peer, mailbox_links) : nullptr;
  return link == nullptr ? 0 : link->received;
}

// Its Leave may be on the way. Or the link has really broken, and then its own message on it soon stalls.
bool Inquiry::is_peer_about_to_go() const {
  const Member& peer = at(symptom_.peer);
  // A link for messages that was in use ends with a goodbye, which is no symptom.
  const LinkTraffic* link = symptom_.activity.link_to(symptom_.peer, symptom_.group);
  if (symptom_.group == mailbox_links && link != nullptr && link->received > 0) return false;
  return symptom_.group != whole_group && symptom_.kind != SymptomKind::link_silent && peer.is_present() &&
         unanswered_.empty() && peer.activity.is_leaving && peer.watch.stalls.empty();
}

bool Inquiry::has_peer_gone() const {
  const Member& peer = at(symptom_.peer);
  // What it sent before it left has not arrived, so it did make the call.
  if (symptom_.kind == SymptomKind::link_silent) return false;
  if (peer.state == WorkerState::left || is_peer_about_to_go()) return true;
  // One that tells of the group has made the call, or find_mismatch would have said so. One that knows nothing of
  // a group whose links were made has left it long ago.
  const GroupActivity* own = symptom_.activity.part_in(symptom_.group);
  return symptom_.kind == SymptomKind::link_broken && own != nullptr && !own->is_linking &&
         std::ranges::count(peer.activity.unknown_groups, symptom_.group) > 0;
}

Failure Inquiry::explain_departure() const {
  const WorkerId leaver = at(symptom_.peer).who();
  const WorkerId waiter = at(reporter_).who();
  if (symptom_.message) return blame_for_leaving(leaver, waiter, *symptom_.message);
  const GroupIdentity group = symptom_group();
  const std::string what =
      symptom_.group == mailbox_links
          ? fmt::format("left while {} had a message to exchange with it; every send needs one receive",
                        describe(waiter))
          : fmt::format("left while {} was in {}{}; every rank must make the same calls before it leaves",
                        describe(waiter),
                        symptom_.group == whole_group ? fmt::format("call {}", symptom_.activity.calls_entered())
                        : group.id == whole_group     ? "a call of a subgroup"
                                                      : "a call",
                        of_group(group));
  return blame(ErrorCode::mismatch, leaver, what, reporter_);
}

Inquiry::Finding Inquiry::explain_link() const {
  const Member& peer = at(symptom_.peer);
  const std::string other = describe(at(reporter_).who());
  const std::string detail = printable(symptom_.detail);
  const auto finding = [&](ErrorCode code, const std::string& what, bool recoverable) {
    return Finding{blame(code, peer.who(), what, reporter_), recoverable};
  };
  if (has_peer_gone()) return {explain_departure()};
  if (!unanswered_.empty()) {
    return finding(
        ErrorCode::peer_lost,
        fmt::format("answers neither {} ({}) nor the tracker; check that process and its host", other, detail), true);
  }
  if (symptom_.kind == SymptomKind::unreachable) {
    return finding(
        ErrorCode::peer_lost,
        fmt::format("cannot be reached at {} by {}: {}; both reach the tracker, so check the firewall between "
                    "them, or set `host`, `ports` or `advertise`",
                    printable(symptom_.address.value_or(peer.join.address)), other, detail),
        false);
  }
  return finding(ErrorCode::peer_lost,
                 fmt::format("and {} lost the link between them: {}; {}, so check the network between them", other,
                             detail, peer.state == WorkerState::left ? "neither has failed" : "both are alive"),
                 true);
}

}  // namespace rallypoint::detail
