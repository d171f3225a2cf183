#include "tests/sim/script_player.hpp"

#include <algorithm>

#include "common/base/hash.hpp"

namespace rallypoint::detail::sim {

using SymptomKind = wire::Symptom::Kind;

bool ScriptPlayer::play(const Script& script, Instant now) {
  while (next_act_ < script.size() && now >= wakes_at_ && std::ranges::none_of(open_, &Open::holds_script)) {
    start(script[next_act_++], now);
  }
  is_at_end_ = next_act_ == script.size() && now >= wakes_at_ && std::ranges::none_of(open_, &Open::holds_script);
  for (auto open = open_.begin(); open != open_.end();) {
    if (is_at_end_) open->what.in_background = false;
    open = advance(*open, now) ? open_.erase(open) : std::next(open);
  }
  tell_of_stalls();
  return is_at_end_ && open_.empty();
}

GroupIdentity ScriptPlayer::make(const Act& act) {
  if (act.members.empty()) return {};
  GroupId id = mix(2, std::hash<std::string>{}(act.name));
  for (const int member : act.members) id = mix(id, static_cast<std::uint64_t>(member));
  GroupIdentity identity{id, act.name, RankList::of(act.members)};
  const auto known = std::ranges::find(groups_, id, [](const Subgroup& each) { return each.identity.id; });
  (known == groups_.end() ? groups_.emplace_back(Subgroup{identity}) : *known).has_left =
      act.kind == Act::Kind::leave_group;
  return identity;
}

void ScriptPlayer::start(const Act& act, Instant now) {
  const GroupIdentity group = make(act);
  if (act.kind == Act::Kind::sleep) wakes_at_ = now + act.time;
  if (act.kind == Act::Kind::leave_group) fabric_.closed.emplace(group.id, rank_);
  if (act.kind != Act::Kind::call && act.kind != Act::Kind::send && act.kind != Act::Kind::receive) return;
  const CallKind kind = act.kind == Act::Kind::call   ? CallKind::allreduce
                        : act.kind == Act::Kind::send ? CallKind::send
                                                      : CallKind::recv;
  const Call call{.group = group.id, .kind = kind, .count = act.count, .root = act.peer, .tag = act.tag};
  open_.push_back(
      {{group, call, act.waiter == Act::Waiter::nobody}, act.waiter == Act::Waiter::caller, {timeout_, now}});
}

bool ScriptPlayer::advance(Open& open, Instant now) {
  const CallKind kind = open.what.call.kind;
  if (kind == CallKind::send   ? advance_send(open, now)
      : kind == CallKind::recv ? advance_receive(open, now)
                               : advance_call(open, now)) {
    return true;
  }
  open.progress.look(now, 0);
  if (open.progress.has_timed_out()) complain(SymptomKind::call_timeout, open, open.what.call.root, now);
  return false;
}

bool ScriptPlayer::has_contacts(const std::vector<int>& ranks, Instant now) {
  session_.look_up(ranks, now);
  return std::ranges::all_of(ranks, [this](int rank) { return session_.contact(rank) != nullptr; });
}

bool ScriptPlayer::advance_call(Open& open, Instant now) {
  Call& call = open.what.call;
  const std::vector<int> members = open.what.group.members.expanded();
  if (call.number == 0) {
    call.number = fabric_.calls[{call.group, rank_}].size() + 1;
    fabric_.calls[{call.group, rank_}].push_back(call);
  }
  if (!has_contacts(members, now)) return false;
  const bool sends = !std::exchange(open.has_started, true);
  bool is_complete = true;
  for (const int peer : members) {
    if (peer == rank_) continue;
    if (sends) ++fabric_.links[{call.group, rank_, peer}].sent;
    read_link(call.group, peer);
    const bool has_come = fabric_.links[{call.group, peer, rank_}].arrived >= call.number;
    is_complete = is_complete && has_come && fabric_.calls[{call.group, peer}][call.number - 1] == call;
    // Before the first call there is no link that could be seen to close.
    if (!has_come && (was_reset(peer) || (call.number > 1 && is_closed(call.group, peer)))) {
      complain(SymptomKind::link_broken, open, peer, now);
    }
  }
  return is_complete;
}

bool ScriptPlayer::advance_send(Open& open, Instant now) {
  const Call& call = open.what.call;
  const int peer = call.root;
  if (!has_contacts({peer}, now)) return false;
  Fabric::Ends& ends = fabric_.links[{mailbox_links, rank_, peer}];
  if (was_reset(peer) || (open.letter == nullptr && is_closed(mailbox_links, peer))) {
    complain(ends.sent == 0 && !was_reset(peer) ? SymptomKind::unreachable : SymptomKind::link_broken, open, peer, now);
    return false;
  }
  if (open.letter == nullptr) {
    open.letter = &ends.letters.emplace_back(Fabric::Letter{call.tag});
    ++ends.sent;
  }
  if (call.count > largest_copied_send && !open.letter->is_taken) return false;
  ++balance_;
  return true;
}

std::vector<int> ScriptPlayer::sources_of(const Call& receive) const {
  if (receive.root != any_rank) return {receive.root};
  return RankList::up_to(session_.assignment().placement.world_size).expanded();
}

bool ScriptPlayer::advance_receive(Open& open, Instant now) {
  const Call& call = open.what.call;
  for (const int peer : sources_of(call)) {
    read_link(mailbox_links, peer);
    Fabric::Ends& ends = fabric_.links[{mailbox_links, peer, rank_}];
    for (std::size_t index = 0; index < ends.arrived; ++index) {
      Fabric::Letter& letter = ends.letters[index];
      if (letter.tag != call.tag || std::exchange(letter.is_taken, true)) continue;
      --balance_;
      return true;
    }
    if (was_reset(peer)) complain(SymptomKind::link_broken, open, peer, now);
  }
  return false;
}

void ScriptPlayer::read_link(GroupId group, int peer) {
  if (!is_in_reach_(peer) || fabric_.broken_links_are_silent.contains(std::minmax(rank_, peer))) return;
  Fabric::Ends& ends = fabric_.links[{group, peer, rank_}];
  ends.arrived = ends.sent;
}

bool ScriptPlayer::is_closed(GroupId group, int peer) const {
  return is_in_reach_(peer) && (fabric_.closed.contains({group, peer}) || fabric_.closed.contains({whole_group, peer}));
}

bool ScriptPlayer::was_reset(int peer) const {
  const auto broken = fabric_.broken_links_are_silent.find(std::minmax(rank_, peer));
  return broken != fabric_.broken_links_are_silent.end() && !broken->second;
}

void ScriptPlayer::complain(SymptomKind kind, const Open& open, int peer, Instant now) {
  wire::Symptom symptom{.kind = kind, .peer = peer, .detail = "closed", .limit = timeout_, .group = open.what.group.id};
  if (is_message(open.what.call)) {
    symptom.group = mailbox_links;
    symptom.message = open.what;
  }
  session_.report(std::move(symptom), now);
}

void ScriptPlayer::tell_of_stalls() {
  std::vector<std::pair<Call, bool>> stalls;
  for (const Open& open : open_) {
    if (open.progress.is_stalled()) stalls.emplace_back(open.what.call, open.what.in_background);
  }
  if (std::exchange(told_, stalls) != stalls) session_.note_stalls(!stalls.empty());
}

LinkTraffic ScriptPlayer::link(GroupId group, int peer, bool awaited) const {
  return {.peer = peer,
          .sent = fabric_.links[{group, rank_, peer}].sent,
          .received = fabric_.links[{group, peer, rank_}].arrived,
          .awaited = awaited,
          .closed = is_closed(group, peer),
          .group = group};
}

GroupActivity ScriptPlayer::part_in(const Subgroup& group) const {
  GroupActivity part{.group = group.identity, .has_left = group.has_left};
  if (const std::vector<Call>& calls = fabric_.calls[{group.identity.id, rank_}]; !calls.empty()) {
    part.call = calls.back();
  }
  const auto open = std::ranges::find(open_, part.call, [](const Open& each) { return each.what.call; });
  if (open == open_.end()) return part;
  part.in_call = true;
  part.stalled = open->progress.is_stalled();
  part.in_background = open->what.in_background;
  part.is_linking = std::ranges::any_of(group.identity.members.expanded(),
                                        [&](int member) { return fabric_.calls[{group.identity.id, member}].empty(); });
  return part;
}

void ScriptPlayer::report(Activity& activity, std::span<const Question> questions) const {
  activity.message_balance = balance_;
  for (const Subgroup& group : groups_) {
    const GroupId id = group.identity.id;
    const GroupActivity part = part_in(group);
    if (part.stalled || std::ranges::count(questions, id, &Question::group) > 0) activity.groups.push_back(part);
    if (!part.stalled) continue;
    for (const int peer : group.identity.members.expanded()) {
      const bool is_awaited = peer != rank_ && fabric_.links[{id, peer, rank_}].arrived < part.call->number;
      if (is_awaited) activity.links.push_back(link(id, peer, true));
    }
  }
  for (const Open& open : open_) {
    if (!is_message(open.what.call) || !open.progress.is_stalled()) continue;
    activity.messages.push_back(open.what);
    for (const int peer : sources_of(open.what.call)) {
      const bool is_linked = fabric_.links[{mailbox_links, peer, rank_}].sent > 0;
      if (open.what.call.kind == CallKind::recv && is_linked) {
        activity.links.push_back(link(mailbox_links, peer, true));
      }
    }
  }
  for (const Question& question : questions) {
    if (question.peer && *question.peer >= 0) activity.links.push_back(link(question.group, *question.peer, false));
  }
  activity.note_unknown_groups(questions);
  if (activity.unknown_groups.empty()) return;
  for (auto group = groups_.rbegin(); group != groups_.rend(); ++group)
    activity.made_instead.push_back(group->identity);
}

}  // namespace rallypoint::detail::sim
