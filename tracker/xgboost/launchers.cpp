#include "tracker/xgboost/launchers.hpp"

#include <algorithm>
#include <utility>

namespace rallypoint::detail::xgboost {

ConnectionId Launchers::attach(ConnectionId caller, std::string host, const wire::Attach& attach, Instant now) {
  // The protocol has no token, so anyone can attach. There is room for each worker's launcher, and for spares.
  constexpr std::size_t spares = 64;
  if (!by_name_.contains(attach.launcher) && by_name_.size() >= workers_ + spares) return caller;
  Entry& launcher = by_name_[attach.launcher];
  launcher.host = std::move(host);
  launcher.workers = std::min(static_cast<std::size_t>(std::max(attach.workers, 0)), workers_);
  launcher.last_heard = now;
  return std::exchange(launcher.caller, caller);
}

Launchers::Entry* Launchers::find(ConnectionId caller) {
  const auto found = std::ranges::find(by_name_, caller, [](const auto& entry) { return entry.second.caller; });
  return found == by_name_.end() ? nullptr : &found->second;
}

std::set<ConnectionId> Launchers::forget_silent(Instant limit) {
  std::set<ConnectionId> callers;
  std::erase_if(by_name_, [&](const auto& entry) {
    const Entry& launcher = entry.second;
    if (launcher.last_heard > limit) return false;
    // One that predates the group may have given up before it started anything, and have come again under a new name.
    if (launcher.runs_members() && members_run() < workers_ + launcher.workers) return false;
    callers.insert(launcher.caller);
    return true;
  });
  return callers;
}

std::set<ConnectionId> Launchers::forget_those_of_group() {
  std::set<ConnectionId> callers;
  std::erase_if(by_name_, [&](const auto& entry) {
    if (entry.second.predates_group) callers.insert(entry.second.caller);
    return entry.second.predates_group;
  });
  return callers;
}

void Launchers::on_group_formed() {
  for (auto& [name, launcher] : by_name_) launcher.predates_group = true;
}

std::set<ConnectionId> Launchers::callers() const {
  std::set<ConnectionId> callers;
  for (const auto& [name, launcher] : by_name_) callers.insert(launcher.caller);
  return callers;
}

const Launchers::Entry* Launchers::awaited() const {
  const Entry* quietest = nullptr;
  for (const auto& [name, launcher] : by_name_) {
    if (!launcher.runs_members() || launcher.is_done()) continue;
    if (quietest == nullptr || launcher.last_heard < quietest->last_heard) quietest = &launcher;
  }
  return quietest;
}

std::size_t Launchers::members_run() const {
  std::size_t sum = 0;
  for (const auto& [name, launcher] : by_name_) sum += launcher.runs_members() ? launcher.workers : 0;
  return sum;
}

}  // namespace rallypoint::detail::xgboost
