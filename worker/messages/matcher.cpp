#include "worker/messages/matcher.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "common/base/limits.hpp"

namespace rallypoint::detail {

Call Arrival::call(int receiver) const {
  const std::size_t label_size = std::min<std::size_t>(envelope.label_size, text.size());
  return {.group = envelope.group,
          .kind = CallKind::send,
          .count = envelope.size,
          .root = receiver,
          .tag = envelope.tag,
          .label = text.substr(0, label_size),
          .claims = {.type = envelope.type, .shape = envelope.shape},
          .layout = text.substr(label_size, envelope.layout_size)};
}

std::optional<Arrival> Matcher::post(Transfer& receive) {
  const Key key{receive.call.group, receive.call.tag, receive.peer()};
  if (!arrivals_.empty()) {
    if (std::optional<Arrival> arrival = take_arrival(key)) return arrival;
  }
  if (receives_.size() > 2 * waiting_ + 256) {
    std::erase_if(receives_, [](const auto& entry) { return entry.second.oldest == nullptr; });
  }
  Receives& alike = receives_[key];
  (alike.oldest == nullptr ? alike.oldest : alike.newest->next_alike) = &receive;
  alike.newest = &receive;
  receive.order = posted_++;
  ++waiting_;
  if (key.source == any_rank) ++waiting_for_any_;
  return {};
}

std::optional<Arrival> Matcher::take_arrival(const Key& key) {
  const auto found = arrivals_.find({key.group, key.tag, any_rank});
  if (found == arrivals_.end()) return {};
  auto& [in_order, by_source] = found->second;
  const auto from_source = by_source.find(key.source == any_rank ? in_order.front().source : key.source);
  if (from_source == by_source.end()) return {};

  const auto oldest = from_source->second.front();
  Arrival arrival = std::move(*oldest);
  in_order.erase(oldest);
  from_source->second.pop_front();
  if (from_source->second.empty()) by_source.erase(from_source);
  if (in_order.empty()) arrivals_.erase(found);
  return arrival;
}

Matcher::Receives* Matcher::find_receives(const Key& key) {
  const auto found = receives_.find(key);
  return found == receives_.end() || found->second.oldest == nullptr ? nullptr : &found->second;
}

Transfer* Matcher::take_receive(int source, const Envelope& envelope) {
  Receives* alike = find_receives({envelope.group, envelope.tag, source});
  Receives* const for_any = waiting_for_any_ == 0 ? nullptr : find_receives({envelope.group, envelope.tag, any_rank});
  if (for_any != nullptr && (alike == nullptr || for_any->oldest->order < alike->oldest->order)) {
    alike = for_any;
    --waiting_for_any_;
  }
  if (alike == nullptr) return nullptr;
  --waiting_;
  return std::exchange(alike->oldest, alike->oldest->next_alike);
}

void Matcher::withdraw(Transfer& receive) {
  Receives& alike = receives_.at({receive.call.group, receive.call.tag, receive.peer()});
  Transfer* before = nullptr;
  for (Transfer* each = alike.oldest; each != &receive; each = each->next_alike) before = each;
  (before == nullptr ? alike.oldest : before->next_alike) = receive.next_alike;
  if (alike.newest == &receive) alike.newest = before;
  --waiting_;
  if (receive.peer() == any_rank) --waiting_for_any_;
}

Arrival& Matcher::keep(Arrival arrival) {
  auto& [in_order, by_source] = arrivals_[{arrival.envelope.group, arrival.envelope.tag, any_rank}];
  const auto kept = in_order.insert(in_order.end(), std::move(arrival));
  by_source[kept->source].push_back(kept);
  return *kept;
}

const Arrival* Matcher::note_left(GroupId group) {
  if (left_.insert(group).second) left_in_order_.push_back(group);
  if (left_in_order_.size() > limits::groups_in_use) {
    left_.erase(left_in_order_.front());
    left_in_order_.pop_front();
  }
  const auto found = std::ranges::find(arrivals_, group, [](const auto& entry) { return entry.first.group; });
  return found == arrivals_.end() ? nullptr : &found->second.in_order.front();
}

const Arrival* Matcher::unreceived_from(int source) const {
  if (source == any_rank) return any_unreceived();
  for (const auto& [key, arrivals] : arrivals_ | std::views::take(64)) {
    if (const auto found = arrivals.by_source.find(source); found != arrivals.by_source.end())
      return &*found->second.front();
  }
  return nullptr;
}

const Arrival* Matcher::any_unreceived() const {
  return arrivals_.empty() ? nullptr : &arrivals_.begin()->second.in_order.front();
}

}  // namespace rallypoint::detail
