#include "tracker/core/inquiry.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

using SymptomKind = wire::Symptom::Kind;

constexpr std::chrono::seconds shortest_inquiry{1};

/// Of two ranks that differ, either may be the odd one.
bool awaits_a_third_rank(std::span<const RankSnapshot> ranks) {
  const std::size_t entered = ranks.size() - find_stragglers(ranks).size();
  return entered == 2 && ranks.size() > 2 && std::ranges::none_of(ranks, &RankSnapshot::has_left);
}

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
}

bool Inquiry::is_about_a_link() const {
  return symptom_.kind == SymptomKind::link_broken || symptom_.kind == SymptomKind::unreachable;
}

void Inquiry::note_answer(int rank, Instant now) {
  // The longer this answer took, the longer the next may.
  if (unanswered_.erase(rank) > 0) deadline_ = std::min(last_deadline_, now + shortest_inquiry + 2 * (now - start_));
}

std::optional<Inquiry::Finding> Inquiry::conclude(std::vector<RankSnapshot> ranks, Instant now) {
  if (std::optional<Failure> mismatch = find_mismatch(ranks)) {
    if (now < start_ + shortest_inquiry && awaits_a_third_rank(ranks)) return {};
    return Finding{std::move(*mismatch)};
  }
  if (symptom_.kind == SymptomKind::call_timeout) return explain_wait(std::move(ranks));
  // Whoever has not answered is either slow or lost, and its heartbeats will tell which.
  if (!unanswered_.empty() && now < last_deadline_) {
    deadline_ = std::min(last_deadline_, now + shortest_inquiry);
    return {};
  }
  if (is_about_a_link()) return explain_link();
  return Finding{
      blame(ErrorCode::mismatch, at(symptom_.peer).who(),
            fmt::format("is not in the same call as {}; every rank must make the same calls in the same order",
                        describe(at(reporter_).who())),
            reporter_)};
}

Inquiry::Finding Inquiry::explain_link() const {
  const Member& peer = at(symptom_.peer);
  const std::string other = describe(at(reporter_).who());
  const std::string detail = printable(symptom_.detail);
  const auto finding = [&](ErrorCode code, const std::string& what, bool recoverable) {
    return Finding{blame(code, peer.who(), what, reporter_), recoverable};
  };
  if (peer.state == WorkerState::left) {
    return finding(ErrorCode::mismatch,
                   fmt::format("left while {} was in call {}; every rank must make the same calls before it leaves",
                               other, symptom_.activity.calls_entered()),
                   false);
  }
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
                    printable(peer.join.address), other, detail),
        false);
  }
  return finding(ErrorCode::peer_lost,
                 fmt::format("and {} lost the link between them: {}; both are alive, so check the network between them",
                             other, detail),
                 true);
}

Inquiry::Finding Inquiry::explain_wait(std::vector<RankSnapshot> ranks) const {
  const auto is_known_absent = [&](const RankSnapshot& rank) {
    return !unanswered_.contains(*rank.who.rank) && !rank.activity.in_call &&
           rank.activity.calls_entered() < symptom_.activity.calls_entered();
  };
  if (!unanswered_.empty() && std::ranges::none_of(ranks, is_known_absent)) {
    return {blame(ErrorCode::timeout, at(*unanswered_.begin()).who(),
                  fmt::format("does not answer, and rank {} has waited {} in call {}; check that process and its host",
                              reporter_, describe(symptom_.limit), symptom_.activity.calls_entered()),
                  reporter_),
            true};
  }
  // What these last reported is out of date, and would make them look absent.
  for (const int rank : unanswered_) ranks[static_cast<std::size_t>(rank)].activity = symptom_.activity;
  return {explain_timeout(ranks, reporter_, symptom_)};
}

}  // namespace rallypoint::detail
