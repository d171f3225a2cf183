#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "common/base/text.hpp"
#include "common/protocol/diagnosis.hpp"
#include "common/protocol/wait_graph.hpp"

namespace rallypoint::detail {
namespace {

constexpr std::string_view slow_rank_remedy = "see what it is doing, and if it is only slow, raise timeout";
constexpr std::string_view same_group_rule = "every member must make it with the same name and the same list of ranks";

/// With the comma that closes "call 3, barrier,".
std::string as_clause(const StalledCall& stall) {
  if (stall.call.number == 0 && !is_message(stall.call)) return "its first call";
  const bool needs_comma = !is_message(stall.call) && stall.group.id == whole_group;
  return describe(stall.call, stall.group) + (needs_comma ? "," : "");
}

StalledCall call_given_up(const Activity& activity, const wire::Symptom& symptom) {
  if (symptom.message) return *symptom.message;
  if (const GroupActivity* part = activity.part_in(symptom.group)) return {part->group, part->call.value_or(Call{})};
  return {{}, activity.recent.empty() ? Call{} : activity.recent.back()};
}

/// A rank that does not answer may have moved on since its last report.
std::vector<SharedWait> find_current_waits(std::span<const RankSnapshot> ranks) {
  std::vector<SharedWait> waits = find_waits(ranks);
  for (SharedWait& wait : waits) {
    std::erase_if(wait.waiters, [&](int rank) { return !ranks[static_cast<std::size_t>(rank)].is_current; });
  }
  std::erase_if(waits, [](const SharedWait& wait) { return wait.waiters.empty(); });
  return waits;
}

/// Finds who is behind one call's timeout. Each `blame_` gives nothing if its kind of cause is not there.
class TimeoutCase {
 public:
  TimeoutCase(std::span<const RankSnapshot> ranks, int waiter, const wire::Symptom& symptom)
      : ranks_(ranks),
        waiter_(waiter),
        limit_(describe(symptom.limit)),
        start_(find_wait(ranks, waiter, call_given_up(at(waiter).activity, symptom))),
        graph_(find_current_waits(ranks), static_cast<int>(ranks.size())),
        needed_(graph_.reach(waiter, start_, false)),
        possible_(graph_.reach(waiter, start_, true)) {}

  [[nodiscard]] Failure explain() const {
    if (auto failure = blame_wrong_group()) return *failure;
    const auto idle = std::ranges::find_if(needed_.ranks(), [this](int rank) { return is_idle(rank); });
    const WaitChain to_idle = idle == needed_.ranks().end() ? WaitChain{} : needed_.chain_to(*idle);
    const WaitChain cycle = find_cycle();
    // A rank with several waiting threads makes cycles that are no deadlock.
    const auto has_one_wait = [this](const WaitStep& step) { return graph_.waits_of(step.waiter).size() == 1; };
    const bool is_firm = !cycle.empty() && std::ranges::all_of(cycle, has_one_wait);
    if (to_idle.size() == 1 || (!to_idle.empty() && !is_firm)) return blame_end_of(to_idle);
    if (is_firm) return blame_in_cycle(cycle);
    if (auto failure = blame_silent_rank()) return *failure;
    if (!cycle.empty()) return blame_in_cycle(cycle);
    if (auto failure = blame_busy_rank()) return *failure;
    const bool is_one_message = is_message(start_.stall.call);
    return blame(
        ErrorCode::timeout, at(waiter_).who,
        fmt::format("did not complete {} within {}{}; raise timeout, or look for a slow link or host",
                    as_clause(start_.stall), limit_, !is_one_message ? ", although every rank had entered it" : ""));
  }

 private:
  [[nodiscard]] const RankSnapshot& at(int rank) const { return ranks_[static_cast<std::size_t>(rank)]; }

  /// It is in its own code.
  [[nodiscard]] bool is_idle(int rank) const {
    const Activity& activity = at(rank).activity;
    const auto holds_a_thread = [](const auto& part) { return part.in_call && !part.in_background; };
    return at(rank).is_current && !holds_a_thread(activity) && std::ranges::none_of(activity.groups, holds_a_thread) &&
           std::ranges::all_of(activity.messages, &MessageWait::in_background);
  }

  [[nodiscard]] WaitChain find_cycle() const {
    const auto is_stuck = [this](int rank) { return graph_.is_stuck(rank); };
    const auto stuck = std::ranges::find_if(start_.awaited, is_stuck);
    if (stuck == start_.awaited.end() || (start_.is_for_any() && !std::ranges::all_of(start_.awaited, is_stuck))) {
      return {};
    }
    return graph_.cycle_ahead_of(*stuck);
  }

  /// A rank that makes a group in another way than the rest waits in it, for ranks that are not at fault.
  [[nodiscard]] std::optional<Failure> blame_wrong_group() const {
    std::vector<int> involved = needed_.ranks();
    involved.insert(involved.begin(), waiter_);
    for (const SharedWait& usual : graph_.waits()) {
      if (usual.strangers.empty() || std::ranges::find_first_of(involved, usual.waiters) == involved.end()) continue;
      for (const int stranger : usual.strangers) {
        const auto is_its_twin = [&](const SharedWait* odd) { return is_wrong_twin(*odd, usual); };
        if (std::ranges::none_of(graph_.waits_of(stranger), is_its_twin)) continue;
        const int witness = std::ranges::binary_search(usual.waiters, waiter_) ? waiter_ : usual.waiters.front();
        return blame_for({witness, stranger, usual}, witness == waiter_ ? "" : gave_up(), same_group_rule);
      }
    }
    return {};
  }

  static bool is_wrong_twin(const SharedWait& odd, const SharedWait& usual) {
    // Among sides of one size, the one with the lowest rank counts as right.
    const auto weight = [](const SharedWait& wait) { return std::pair(wait.waiters.size(), -wait.waiters.front()); };
    if (odd.strangers.empty() || weight(odd) >= weight(usual)) return false;
    const std::string& name = odd.stall.group.name;
    return std::ranges::find_first_of(odd.strangers, usual.waiters) != odd.strangers.end() ||
           (!name.empty() && name == usual.stall.group.name && odd.waiters.size() < usual.waiters.size());
  }

  [[nodiscard]] std::optional<Failure> blame_silent_rank() const {
    const auto find_in = [&](int waiter, const StalledCall& stall) -> std::optional<Failure> {
      const std::vector<int> parties = !is_message(stall.call) || stall.call.root == any_rank
                                           ? members_of(stall.group, static_cast<int>(ranks_.size()))
                                           : std::vector{stall.call.root};
      const auto silent = std::ranges::find_if(parties, [this](int rank) { return !at(rank).is_current; });
      if (silent == parties.end()) return {};
      const std::string chain = waiter == waiter_
                                    ? ""
                                    : fmt::format(": {}; rank {} waits in {}", describe(possible_.chain_to(waiter)),
                                                  waiter, describe(stall.call, stall.group));
      return blame(ErrorCode::timeout, at(*silent).who,
                   fmt::format("does not answer, and rank {} has waited {} in {}{}; check that process and its host",
                               waiter_, limit_, describe(start_.stall.call, start_.stall.group), chain),
                   waiter_);
    };
    if (std::ranges::all_of(ranks_, &RankSnapshot::is_current)) return {};
    if (auto failure = find_in(waiter_, start_.stall)) return failure;
    for (const int rank : possible_.ranks()) {
      for (const StalledCall& stall : at(rank).activity.stalls()) {
        if (auto failure = stall.in_background ? std::nullopt : find_in(rank, stall)) return failure;
      }
    }
    return {};
  }

  /// One that is in a slow call, or those of which any could have sent.
  [[nodiscard]] std::optional<Failure> blame_busy_rank() const {
    const auto is_end = [this](int rank) { return rank != waiter_ && graph_.waits_of(rank).empty(); };
    if (const auto end = std::ranges::find_if(needed_.ranks(), is_end); end != needed_.ranks().end()) {
      return blame_end_of(needed_.chain_to(*end));
    }
    std::vector<int> ends;
    std::ranges::copy_if(possible_.ranks(), std::back_inserter(ends), is_end);
    if (ends.empty()) return {};
    WaitChain chain = possible_.chain_to(ends.front());
    if (ends.size() == 1) return blame_end_of(chain);
    std::ranges::sort(ends);
    const auto open = std::ranges::find(chain, any_rank, [](const WaitStep& step) { return step.stall.call.root; });
    const WaitStep receive = open == chain.end() ? chain.back() : *open;
    chain.erase(open, chain.end());
    return Failure{
        .code = ErrorCode::timeout,
        .message = fmt::format(
            "{} {} in {}, which any of ranks {} could end, and none has sent{}; see what ranks {} are doing, and if "
            "they are only slow, raise timeout",
            describe(at(receive.waiter).who), chain.empty() ? "waited " + limit_ : "waits",
            describe(receive.stall.call, receive.stall.group),
            describe_numbers(find_wait(ranks_, receive.waiter, receive.stall).awaited),
            chain.empty() ? "" : gave_up() + ": " + describe(chain), describe_numbers(ends)),
        .other_rank = waiter_};
  }

  [[nodiscard]] std::string gave_up() const { return fmt::format("; rank {} gave up after {}", waiter_, limit_); }

  [[nodiscard]] Failure blame_end_of(const WaitChain& chain) const {
    const WaitStep& last = chain.back();
    const std::string context = chain.size() == 1 ? "" : gave_up() + " in this chain: " + describe(chain);
    std::string rest;
    // A call of the whole group waits for every rank of a chain, and so would hide it.
    if (const WaitChain behind = graph_.chain_behind(last.awaited); chain.size() == 1 && behind.size() > 1) {
      rest = fmt::format("it is at the end of this chain: {}; ", describe(behind));
    }
    if (last.awaits_stranger && !at(last.awaited).activity.made_instead.empty()) {
      rest += fmt::format("{}; ", same_group_rule);
    }
    return blame_for(last, context, rest.append(slow_rank_remedy));
  }

  [[nodiscard]] Failure blame_in_cycle(const WaitChain& cycle) const {
    // A rank that has skipped something ends up in a call of the whole group, which is why that says least.
    const auto weight = [this](const WaitStep& step) {
      const bool is_collective = !is_message(step.stall.call);
      return std::tuple(step.awaits_stranger, !is_collective || step.stall.group.id != whole_group,
                        is_collective ? step.waiters : 1, step.waiter == waiter_);
    };
    return blame_for(*std::ranges::max_element(cycle, {}, weight),
                     fmt::format("{}, as ranks wait for each other in a cycle: {}", gave_up(), describe(cycle)),
                     "make the calls in one order on all ranks, or use sendrecv or requests");
  }

  /// Says what the step's awaited rank has not done. Without `context`, it is the wait that timed out.
  [[nodiscard]] Failure blame_for(const WaitStep& step, const std::string& context, std::string_view remedy) const {
    const std::string waiting = fmt::format("rank {} {}", step.waiter, context.empty() ? "waited " + limit_ : "waits");
    return blame(ErrorCode::timeout, at(step.awaited).who,
                 fmt::format("{}{}; {}", describe_omission(step, waiting), context, remedy), waiter_);
  }

  [[nodiscard]] std::string describe_omission(const WaitStep& step, const std::string& waiting) const {
    const StalledCall& stall = step.stall;
    if (stall.call.kind == CallKind::send) {
      return fmt::format("has not received the message of {}, in which {}", as_clause(stall), waiting);
    }
    if (stall.call.kind == CallKind::recv) {
      return fmt::format("has not sent the message for {}, in which {}", as_clause(stall), waiting);
    }
    const std::vector<int> absent = find_wait(ranks_, step.waiter, stall).awaited;
    const std::string others = absent.size() == 1 ? "" : fmt::format(" (absent: ranks {})", describe_numbers(absent));
    const Activity& activity = at(step.awaited).activity;
    if (step.awaits_stranger) {
      return fmt::format("never made {}, in whose call {}, {}, {}{}; {}", describe(stall.group), stall.call.number,
                         describe(stall.call), waiting, others, describe_groups_made(activity, stall.group));
    }
    const GroupActivity* part = activity.part_in(stall.group.id);
    const std::uint64_t last = part != nullptr ? part->call.value_or(Call{}).number : activity.calls_entered();
    return fmt::format("has not entered {} in which {}; its last {}was call {}{}",
                       describe(stall.call, stall.group) + ',', waiting, part != nullptr ? "there " : "", last, others);
  }

  static std::string describe_groups_made(const Activity& activity, const GroupIdentity& wanted) {
    constexpr std::size_t most_shown = 3;
    std::vector<GroupIdentity> made = activity.made_instead;
    if (made.empty()) return "it has made no subgroup";
    std::ranges::stable_partition(made, [&](const GroupIdentity& group) { return group.name == wanted.name; });
    std::string text;
    for (std::size_t index = 0; index < std::min(made.size(), most_shown); ++index) {
      text += (index == 0 ? "" : " and ") + describe(made[index]);
    }
    const bool looks_alike = made.front().name == wanted.name && made.front().members == wanted.members;
    return fmt::format("it made {} instead{}", text,
                       looks_alike ? " (each making of an equal group gives a new one, as does another parent)" : "");
  }

  std::span<const RankSnapshot> ranks_;
  int waiter_;
  std::string limit_;
  SharedWait start_;
  WaitGraph graph_;
  /// The ranks without which the call cannot end, and also those that might end it.
  WaitGraph::Reach needed_;
  WaitGraph::Reach possible_;
};

/// A receive with a mistyped tag looks like any other that waits.
std::string hint_at_unreceived(std::span<const RankSnapshot> ranks, int waiter) {
  const auto holds_one = [](const RankSnapshot& rank) { return rank.is_current && rank.activity.unreceived; };
  const auto holder = holds_one(ranks[waiter]) ? ranks.begin() + waiter : std::ranges::find_if(ranks, holds_one);
  if (holder == ranks.end()) return {};
  const UnreceivedMessage& message = *holder->activity.unreceived;
  return fmt::format(
      "; or check tags and groups, since rank {} holds a message of rank {} that it has not asked for: {}",
      *holder->who.rank, message.source, describe(message.send, message.group));
}

/// Whether an event loop waits for a request cannot be seen, so no chain goes on through it.
std::string hint_at_request(const RankSnapshot& culprit) {
  for (const StalledCall& stall : culprit.activity.stalls()) {
    if (!stall.in_background) continue;
    return fmt::format("; it may be held up by its own request, {}, which has not ended",
                       describe(stall.call, stall.group));
  }
  return {};
}

}  // namespace

Failure explain_timeout(std::span<const RankSnapshot> ranks, int waiter, const wire::Symptom& symptom) {
  Failure cause = TimeoutCase(ranks, waiter, symptom).explain();
  if (cause.rank && *cause.rank != waiter) cause.message += hint_at_request(ranks[*cause.rank]);
  cause.message += hint_at_unreceived(ranks, waiter);
  return cause;
}

bool locate_slow_rank(Failure& timeout, std::string_view whereabouts) {
  const std::size_t remedy = timeout.message.rfind(slow_rank_remedy);
  if (remedy == std::string::npos) return false;
  timeout.message.replace(remedy, slow_rank_remedy.size(),
                          fmt::format("it is {}; if it is only slow, raise timeout", whereabouts));
  return true;
}

}  // namespace rallypoint::detail
