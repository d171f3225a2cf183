#include "tracker/core/generation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "common/base/text.hpp"

namespace rallypoint {
namespace {

using TroubleKind = wire::Trouble::Kind;

constexpr std::chrono::seconds inquiry_time{1};

bool is_about_a_link(const wire::Trouble& trouble) {
  return trouble.kind == TroubleKind::link_broken || trouble.kind == TroubleKind::unreachable;
}

/// Where only the acknowledgements are lost, all that was sent has arrived, and yet the sender can send no more.
bool has_more_for(const Member& sender, int receiver, std::uint64_t received) {
  const auto link = std::ranges::find(sender.activity.links, receiver, &LinkTraffic::peer);
  return link != sender.activity.links.end() && (link->sent > received || (link->blocked && link->sent == received));
}

}  // namespace

Generation::Generation(int number, std::vector<Member*> group, Duration heartbeat_timeout, std::uint64_t& probes,
                       order::Outbox& out)
    : number_(number), group_(std::move(group)), heartbeat_timeout_(heartbeat_timeout), probes_(probes), out_(out) {
  for (Member* member : group_) {
    member->state = WorkerState::running;
    member->stalled = false;
    member->activity = {};
  }
}

void Generation::assign(int restarts, bool checkpointed) {
  std::vector<Site> sites;
  for (Member* member : group_) {
    const wire::Join& join = member->join;
    sites.push_back({.host_id = join.host_id,
                     .cpus = join.cpus,
                     .allows_shared_memory = join.shared_memory,
                     .first_cpu = join.first_cpu});
    member->state = WorkerState::linking;
  }
  topology_.emplace(sites);
  common_assignment_ = {.generation = number_, .restarts = restarts, .checkpointed = checkpointed};
  started_ = false;
  for (const Member* member : group_) send_assignment(*member);
}

void Generation::send_assignment(const Member& member) {
  wire::Assignment assignment = common_assignment_;
  assignment.placement = topology_->placement(*member.rank);
  assignment.local_rank = *member.local_rank;
  assignment.home = member.home;
  for (const int peer : topology_->peers(*member.rank))
    assignment.peers.push_back({at(peer).who(), at(peer).join.address});
  out_.send(member.connection, std::move(assignment));
}

void Generation::remind(const Member& member) {
  if (member.state == WorkerState::linking) send_assignment(member);
  if (started_) out_.send(member.connection, wire::Start{number_});
}

void Generation::on(Member& member, const wire::Linked& /*linked*/, Instant /*now*/) {
  if (member.state != WorkerState::linking) return;
  member.state = WorkerState::running;
  if (++linked_ < size()) return;
  started_ = true;
  for (const Member* each : group_) out_.send(each->connection, wire::Start{number_});
}

void Generation::on(Member& member, const wire::Heartbeat& heartbeat, Instant now) {
  observe(member, heartbeat.activity, now);
  member.stalled = heartbeat.stalled;
  if (inquiry_ && heartbeat.probe >= inquiry_->probe) inquiry_->unanswered.erase(*member.rank);
  conclude_if_ready(now);
}

void Generation::on(Member& member, const wire::Trouble& trouble, Instant now) {
  if (trouble.peer < 0 || trouble.peer >= size()) return;
  observe(member, trouble.activity, now);
  inquire(*member.rank, trouble, now);
  conclude_if_ready(now);
}

void Generation::on(Member& member, const wire::Offer& offer, Instant now) {
  observe(member, offer.activity, now);
  const std::uint64_t call = offer.activity.calls_entered();
  if (call <= last_relayed_call_) return;
  offers_[*member.rank] = offer.offer;
  if (inquiry_ || offers_.size() < group_.size()) return;
  std::vector<DeviceOffer> offers;
  std::vector<Who> ranks;
  for (auto& [rank, each] : std::exchange(offers_, {})) {
    offers.push_back(std::move(each));
    ranks.push_back(at(rank).who());
  }
  failure_ = compare_offers(offers, ranks);
  if (failure_) return;
  last_relayed_call_ = call;
  for (const Member* each : group_) out_.send(each->connection, wire::NcclId{number_, call, offers.front().nccl_id});
}

void Generation::on(Member& member, const wire::Finish& finish, Instant now) {
  observe(member, finish.activity, now);
  finished_.insert(*member.rank);
}

void Generation::on(Member& member, const wire::Leave& leave, Instant now) {
  member.state = WorkerState::left;
  ++left_;
  const std::uint64_t calls = leave.activity.calls_entered();
  calls_of_first_to_leave_ = std::min(calls, calls_of_first_to_leave_.value_or(calls));
  observe(member, leave.activity, now);
  if (inquiry_) inquiry_->unanswered.erase(*member.rank);
  conclude_if_ready(now);
}

void Generation::on_tick(Instant now) {
  look_for_silent_links(now);
  log_long_wait(now);
  conclude_if_ready(now);
}

bool Generation::has_succeeded() const { return !failure_ && !inquiry_ && (left_ == size() || has_finished()); }

void Generation::observe(Member& member, const Activity& activity, Instant now) {
  if (activity.calls_entered() != member.activity.calls_entered()) member.call_start = now;
  member.activity = activity;
  member.activity_time = now;
  member.stalled = member.stalled && activity.in_call;
  if (activity.calls_entered() > newest_call_.number) newest_call_ = activity.recent.back();

  const bool differs = newest_call_.number > 0 && activity.calls_entered() == newest_call_.number &&
                       !agree(activity.recent.back(), newest_call_);
  const bool one_left_early = calls_of_first_to_leave_.value_or(newest_call_.number) < newest_call_.number;
  if (differs || one_left_early) inquire(*member.rank, {.kind = TroubleKind::disagreement}, now);
}

void Generation::inquire(int complainant, wire::Trouble trouble, Instant now) {
  if (inquiry_) return;
  inquiry_ = Inquiry{complainant, std::move(trouble), ++probes_, now + inquiry_time};
  for (const Member* member : group_) {
    if (!member->is_present() || (is_about_a_link(inquiry_->trouble) && member->rank != inquiry_->trouble.peer))
      continue;
    inquiry_->unanswered.insert(*member->rank);
    out_.send(member->connection, wire::Probe{probes_});
  }
}

void Generation::conclude_if_ready(Instant now) {
  if (!inquiry_ || (!inquiry_->unanswered.empty() && now < inquiry_->deadline)) return;
  const std::vector<Witness> ranks = witnesses();
  const wire::Trouble& trouble = inquiry_->trouble;
  failure_ = find_mismatch(ranks);
  if (failure_) return;
  if (is_about_a_link(trouble)) {
    failure_ = explain_link(*inquiry_);
    might_pass_ = trouble.kind == TroubleKind::link_broken || !inquiry_->unanswered.empty();
  } else if (trouble.kind == TroubleKind::disagreement) {
    failure_ = blame(ErrorCode::mismatch, at(trouble.peer).who(),
                     fmt::format("is not in the same call as {}; every rank must make the same calls in the same order",
                                 describe(at(inquiry_->complainant).who())),
                     inquiry_->complainant);
  } else if (!inquiry_->unanswered.empty()) {
    failure_ =
        blame(ErrorCode::timeout, at(*inquiry_->unanswered.begin()).who(),
              fmt::format("does not answer, and rank {} has waited {} in call {}; check that process and its host",
                          inquiry_->complainant, describe(trouble.limit), trouble.activity.calls_entered()),
              inquiry_->complainant);
    might_pass_ = true;
  } else {
    failure_ = explain_timeout(ranks, inquiry_->complainant, trouble.limit);
  }
}

Failure Generation::explain_link(const Inquiry& inquiry) const {
  const Member& peer = at(inquiry.trouble.peer);
  const std::string other = describe(at(inquiry.complainant).who());
  const std::string detail = printable(inquiry.trouble.detail);
  std::string what;
  if (!inquiry.unanswered.empty()) {
    what = fmt::format("answers neither {} ({}) nor the tracker; check that process and its host", other, detail);
  } else if (inquiry.trouble.kind == TroubleKind::unreachable) {
    what = fmt::format(
        "cannot be reached at {} by {}: {}; both reach the tracker, so check the firewall between "
        "them, or set `host`, `ports` or `advertise`",
        printable(peer.join.address), other, detail);
  } else {
    what = fmt::format("and {} lost the link between them: {}; both are alive, so check the network between them",
                       other, detail);
  }
  return blame(ErrorCode::peer_lost, peer.who(), what, inquiry.complainant);
}

// Neither end can tell a dead link from a busy peer. Together their counters can: one has sent what the other awaits.
void Generation::look_for_silent_links(Instant now) {
  std::map<std::pair<int, int>, Debt> debts;
  for (const Member* receiver : group_) {
    if (!receiver->stalled) continue;
    for (const LinkTraffic& link : receiver->activity.links) {
      if (!link.awaited || link.peer < 0 || link.peer >= size()) continue;
      if (!has_more_for(at(link.peer), *receiver->rank, link.received)) continue;
      const std::pair ends(*receiver->rank, link.peer);
      const auto known = debts_.find(ends);
      const bool is_old = known != debts_.end() && known->second.received == link.received;
      const Debt& debt = debts[ends] = is_old ? known->second : Debt{link.received, now};
      if (receiver->activity_time - debt.since >= heartbeat_timeout_) {
        inquire(ends.first,
                {.peer = link.peer, .detail = "nothing sent has arrived for " + describe(heartbeat_timeout_)}, now);
      } else if (now - debt.since >= heartbeat_timeout_) {
        out_.send(receiver->connection, wire::Probe{++probes_});
      }
    }
  }
  debts_ = std::move(debts);
}

void Generation::log_long_wait(Instant now) {
  if (last_wait_logged_ == newest_call_.number) return;
  const bool is_long = std::ranges::any_of(group_, [&](const Member* member) {
    return member->stalled && member->activity.calls_entered() == newest_call_.number &&
           now - member->call_start >= heartbeat_timeout_;
  });
  const std::vector<int> ranks = is_long ? awaited() : std::vector<int>{};
  if (ranks.empty()) return;
  last_wait_logged_ = newest_call_.number;
  out_.log(LogLevel::warning,
           fmt::format("call {}, {}, has been waiting {} for {}{}", newest_call_.number, describe(newest_call_),
                       describe(heartbeat_timeout_), describe(at(ranks.front()).who()),
                       ranks.size() == 1 ? "" : fmt::format(" and others (ranks {})", describe_numbers(ranks))));
}

std::vector<int> Generation::awaited() const {
  // Without a stall, call numbers differ only because heartbeats come at different times.
  const bool someone_waits = std::ranges::any_of(group_, [&](const Member* member) {
    return member->stalled && member->activity.calls_entered() == newest_call_.number;
  });
  std::vector<int> ranks;
  for (const Member* member : group_) {
    if (someone_waits && member->activity.calls_entered() < newest_call_.number) ranks.push_back(*member->rank);
  }
  return ranks;
}

std::vector<Witness> Generation::witnesses() const {
  std::vector<Witness> ranks;
  ranks.reserve(group_.size());
  for (const Member* member : group_)
    ranks.push_back({member->who(), member->activity, member->state == WorkerState::left});
  return ranks;
}

}  // namespace rallypoint
