#include "tracker/core/inquiry.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"

namespace rallypoint {
namespace {

using SymptomKind = wire::Trouble::Kind;

constexpr std::chrono::seconds shortest_inquiry{1};

/// Of two ranks that differ, either may be the odd one.
bool awaits_a_third_rank(std::span<const Witness> ranks) {
  const std::size_t entered = ranks.size() - find_stragglers(ranks).size();
  return entered == 2 && ranks.size() > 2 && std::ranges::none_of(ranks, &Witness::has_left);
}

}  // namespace

Inquiry::Inquiry(std::span<Member* const> group, int complainant, wire::Trouble trouble, std::uint64_t probe,
                 Duration heartbeat_timeout, Instant now)
    : group_(group),
      complainant_(complainant),
      trouble_(std::move(trouble)),
      probe_(probe),
      start_(now),
      deadline_(now + shortest_inquiry),
      last_deadline_(now + std::min<Duration>(heartbeat_timeout, limits::answer_time) + shortest_inquiry) {
  for (const Member* member : group) {
    if (member->is_present() && (!is_about_a_link() || member->rank == trouble_.peer))
      unanswered_.insert(*member->rank);
  }
}

bool Inquiry::is_about_a_link() const {
  return trouble_.kind == SymptomKind::link_broken || trouble_.kind == SymptomKind::unreachable;
}

void Inquiry::note_answer(int rank, Instant now) {
  // The longer this answer took, the longer the next may.
  if (unanswered_.erase(rank) > 0) deadline_ = std::min(last_deadline_, now + shortest_inquiry + 2 * (now - start_));
}

std::optional<Inquiry::Finding> Inquiry::conclude(std::vector<Witness> ranks, Instant now) {
  if (std::optional<Failure> mismatch = find_mismatch(ranks)) {
    if (now < start_ + shortest_inquiry && awaits_a_third_rank(ranks)) return {};
    return Finding{std::move(*mismatch)};
  }
  if (trouble_.kind == SymptomKind::call_timeout) return explain_wait(std::move(ranks));
  // Whoever has not answered is either slow or lost, and its heartbeats will tell which.
  if (!unanswered_.empty() && now < last_deadline_) {
    deadline_ = std::min(last_deadline_, now + shortest_inquiry);
    return {};
  }
  if (is_about_a_link()) return explain_link();
  return Finding{
      blame(ErrorCode::mismatch, at(trouble_.peer).who(),
            fmt::format("is not in the same call as {}; every rank must make the same calls in the same order",
                        describe(at(complainant_).who())),
            complainant_)};
}

Inquiry::Finding Inquiry::explain_link() const {
  const Member& peer = at(trouble_.peer);
  const std::string other = describe(at(complainant_).who());
  const std::string detail = printable(trouble_.detail);
  const auto finding = [&](ErrorCode code, const std::string& what, bool might_pass) {
    return Finding{blame(code, peer.who(), what, complainant_), might_pass};
  };
  if (peer.state == WorkerState::left) {
    return finding(ErrorCode::mismatch,
                   fmt::format("left while {} was in call {}; every rank must make the same calls before it leaves",
                               other, trouble_.activity.calls_entered()),
                   false);
  }
  if (!unanswered_.empty()) {
    return finding(
        ErrorCode::peer_lost,
        fmt::format("answers neither {} ({}) nor the tracker; check that process and its host", other, detail), true);
  }
  if (trouble_.kind == SymptomKind::unreachable) {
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

Inquiry::Finding Inquiry::explain_wait(std::vector<Witness> ranks) const {
  const auto is_known_absent = [&](const Witness& rank) {
    return !unanswered_.contains(*rank.who.rank) && !rank.activity.in_call &&
           rank.activity.calls_entered() < trouble_.activity.calls_entered();
  };
  if (!unanswered_.empty() && std::ranges::none_of(ranks, is_known_absent)) {
    return {blame(ErrorCode::timeout, at(*unanswered_.begin()).who(),
                  fmt::format("does not answer, and rank {} has waited {} in call {}; check that process and its host",
                              complainant_, describe(trouble_.limit), trouble_.activity.calls_entered()),
                  complainant_),
            true};
  }
  // What these last reported is out of date, and would make them look absent.
  for (const int rank : unanswered_) ranks[static_cast<std::size_t>(rank)].activity = trouble_.activity;
  return {explain_timeout(ranks, complainant_, trouble_.limit)};
}

}  // namespace rallypoint
