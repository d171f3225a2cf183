#include "worker/messages/switchboard.hpp"

#include <algorithm>
#include <utility>

#include "common/base/limits.hpp"

namespace rallypoint::detail {
namespace {

pollfd watch_for(const Channel& channel) {
  const Pipe* const pipe = channel.pipe();
  if (pipe == nullptr) return {-1, 0, 0};
  return {pipe->socket(), static_cast<short>(channel.has_output() && !pipe->is_in_memory() ? POLLIN | POLLOUT : POLLIN),
          0};
}

}  // namespace

void Switchboard::attempt(const auto& step) {
  if (fault_) return;
  try {
    step();
    if (is_leaving_) expect_none_unreceived();
  } catch (const MessageFault& fault) {
    fault_ = fault;
    if (fault.kind != MessageFault::Kind::unanswered) return;
    if (const Arrival* other = matcher_.unreceived_from(fault.peer)) fault_->theirs = other->call(rank_);
  } catch (const PeerFault& broken) {
    note_break(broken);
  } catch (const std::exception& error) {
    fault_.emplace(MessageFault::Kind::system, rank_, std::nullopt, std::nullopt, error.what());
  }
}

void Switchboard::note_break(const PeerFault& broken) {
  const Transfer* const open =
      open_.find([&](const Transfer& each) { return each.peer() == broken.peer && !each.may_lapse(); });
  Channel& channel = *by_peer_[broken.peer];
  // After `finish` a process may exit without leaving. A death is the tracker's to name, and a message that was lost
  // shows at its receive, or in the balance.
  const bool is_needed = open != nullptr || matcher_.awaits_any_rank() || channel.is_lost() ||
                         (channel.has_output() && !channel.is_leaving());
  if (!is_needed) return channel.note_loss(broken.detail);
  fault_.emplace(MessageFault::Kind::broken, broken.peer, open != nullptr ? open->call : channel.last_send(),
                 std::nullopt, broken.detail);
}

Channel& Switchboard::channel_to(int peer, bool& is_new) {
  if (std::cmp_greater_equal(peer, by_peer_.size())) by_peer_.resize(peer + 1);
  Channel*& channel = by_peer_[peer];
  if (channel != nullptr) return *channel;
  channel = &channels_.emplace_back(rank_, peer, matcher_, open_);
  is_new = peer != rank_;
  if (!is_new) channel->attach(make_loopback_pipe(rank_));
  return *channel;
}

void Switchboard::list_if_busy(Channel& channel) {
  if (channel.is_listed || !channel.is_busy()) return;
  channel.is_listed = true;
  busy_.push_back(&channel);
}

bool Switchboard::start(Transfer& transfer) {
  open_.add(transfer);
  bool is_new = false;
  attempt([&] {
    Channel* channel = transfer.peer() == any_rank ? nullptr : &channel_to(transfer.peer(), is_new);
    if (transfer.is_send()) {
      channel->start_send(transfer);
    } else if (const std::optional<Arrival> arrival = matcher_.post(transfer)) {
      channel = by_peer_[arrival->source];
      channel->deliver(transfer, *arrival);
    } else if (channel != nullptr) {
      channel->await_message(transfer);
    }
    if (channel != nullptr) list_if_busy(*channel);
  });
  return is_new;
}

// Also after a fault. A pipe that closed before the verdict would make the peer report a broken link.
void Switchboard::attach(int peer, std::unique_ptr<Pipe> pipe) {
  bool is_new = false;
  channel_to(peer, is_new).attach(std::move(pipe));
}

std::size_t Switchboard::move_busy() {
  if (matcher_.awaits_any_rank()) return move(false);
  std::size_t moved = 0;
  attempt([&] {
    for (std::size_t index = 0; index < busy_.size();) {
      Channel& channel = *busy_[index];
      if (channel.is_busy()) {
        moved += channel.move_some();
        ++index;
      } else {
        channel.is_listed = false;
        busy_[index] = busy_.back();
        busy_.pop_back();
      }
    }
  });
  return moved;
}

std::size_t Switchboard::move(bool with_doorbells) {
  std::size_t moved = 0;
  polled_.clear();
  bool is_in_memory = true;
  for (const Channel& channel : channels_) {
    polled_.push_back(watch_for(channel));
    is_in_memory = is_in_memory && (channel.pipe() == nullptr || channel.pipe()->is_in_memory());
  }
  if (with_doorbells || !is_in_memory) poll(polled_.data(), polled_.size(), 0);
  attempt([&] {
    for (auto state = polled_.begin(); Channel & channel : channels_) {
      Pipe* const pipe = channel.pipe();
      const bool has_woken = state++->revents != 0;
      if (pipe == nullptr) continue;
      if (has_woken) pipe->on_woken();
      if (has_woken || pipe->is_in_memory() || pipe->has_input_at_hand()) moved += channel.move_some();
      list_if_busy(channel);
    }
  });
  return moved;
}

bool Switchboard::is_worth_spinning() const {
  bool is_worth_it = false;
  const auto is_in_memory = [&](const Channel& channel) {
    const Pipe* const pipe = channel.pipe();
    is_worth_it = is_worth_it || (pipe != nullptr && pipe->is_worth_spinning());
    return pipe == nullptr || pipe->is_in_memory();
  };
  const bool are_all = matcher_.awaits_any_rank()
                           ? std::ranges::all_of(channels_, is_in_memory)
                           : std::ranges::all_of(busy_, [&](const Channel* channel) { return is_in_memory(*channel); });
  return are_all && is_worth_it;
}

bool Switchboard::has_output() const { return !fault_ && std::ranges::any_of(busy_, &Channel::has_output); }

bool Switchboard::has_input_from_self() {
  const Channel* const own = std::cmp_less(rank_, by_peer_.size()) ? by_peer_[rank_] : nullptr;
  return !fault_ && own != nullptr && own->pipe() != nullptr && !own->pipe()->prepare_for_sleep(false);
}

bool Switchboard::prepare_for_sleep(std::vector<pollfd>& watched) {
  if (fault_) return true;
  for (const Channel& channel : channels_) {
    if (channel.pipe() == nullptr) continue;
    if (!channel.pipe()->prepare_for_sleep(channel.has_output())) return false;
    watched.push_back(watch_for(channel));
  }
  return true;
}

void Switchboard::expect_none_unreceived() const {
  if (const Arrival* orphan = matcher_.any_unreceived()) {
    throw MessageFault(MessageFault::Kind::unreceived, orphan->source, {}, orphan->call(rank_));
  }
}

void Switchboard::note_left(GroupId group) {
  attempt([&] {
    if (const Arrival* orphan = matcher_.note_left(group)) {
      throw MessageFault(MessageFault::Kind::unreceived, orphan->source, {}, orphan->call(rank_));
    }
  });
}

// The answer comes behind all that the peer has sent in that group, which no word from the tracker could promise.
void Switchboard::ask_about_groups(std::span<Transfer* const> stalled, Instant now) {
  if (stalled.empty() || now < next_question_) return;
  next_question_ = now + 10 * wait_slice;
  for (const Transfer* each : stalled) {
    if (each->is_send() || each->is_matched || each->peer() == any_rank || each->call.group == whole_group) continue;
    Channel& channel = *by_peer_[each->peer()];
    attempt([&] { channel.ask_if_left(each->call.group); });
    list_if_busy(channel);
  }
}

bool Switchboard::has_lapsed(const Transfer& open) const {
  return open.may_lapse() && (open.peer() == any_rank || by_peer_[open.peer()]->sends_no_more());
}

void Switchboard::withdraw_lapsed() {
  static const Failure unanswered{ErrorCode::cancelled, "this worker left, and no message had come for this receive"};
  for (Transfer* next = open_.oldest(); next != nullptr;) {
    Transfer& open = *std::exchange(next, next->newer);
    if (!has_lapsed(open)) continue;
    matcher_.withdraw(open);
    if (open.peer() != any_rank) by_peer_[open.peer()]->await_one_less();
    open_.end(open, &unanswered);
  }
}

Switchboard::Leaving Switchboard::continue_leaving(bool may_peers_exit) {
  is_leaving_ = true;
  const auto tell_all = [this](void (Channel::*say)(), bool (Channel::*is_answered)() const) {
    attempt([&] {
      for (Channel& channel : channels_) {
        (channel.*say)();
        list_if_busy(channel);
      }
    });
    return !fault_ && std::ranges::all_of(channels_, is_answered);
  };
  attempt([] {});
  if (fault_ || open_.sends() != 0) return Leaving::sending;
  if (open_.oldest() != nullptr) {
    if (!tell_all(&Channel::say_closing, &Channel::has_seen_closing)) return Leaving::closing;
    withdraw_lapsed();
    if (open_.oldest() != nullptr) return Leaving::receiving;
  }
  const bool have_all_ended = tell_all(&Channel::say_goodbye, &Channel::has_ended);
  attempt([&] {
    if (!may_peers_exit) std::ranges::for_each(channels_, &Channel::expect_sends_arrived);
  });
  return have_all_ended && !fault_ ? Leaving::done : Leaving::saying_goodbye;
}

void Switchboard::time_out_leaving(Duration limit) {
  // An open transfer has a limit of its own.
  if (fault_ || open_.oldest() != nullptr) return;
  const auto silent = std::ranges::find_if_not(channels_, &Channel::has_ended);
  if (silent == channels_.end()) return;
  fault_.emplace(MessageFault::Kind::broken, silent->peer(), silent->last_send(), std::nullopt,
                 "no answer to the goodbye within " + describe(limit));
}

std::vector<Transfer*> Switchboard::find_stalled(Instant now) {
  std::vector<Transfer*> stalled;
  std::vector<Transfer*> in_background;
  for (Transfer* open = open_.oldest(); open != nullptr && !fault_; open = open->newer) {
    if (has_lapsed(*open)) continue;
    if (!open->progress) open->progress.emplace(open->timeout, now);
    const LinkTraffic traffic = open->is_matched ? by_peer_[open->peer()]->traffic() : LinkTraffic{};
    open->progress->look(now, traffic.sent + traffic.received);
    std::vector<Transfer*>& alike = open->is_waited_for() ? stalled : in_background;
    const bool is_stalled = open->progress->is_stalled() || open->progress->has_timed_out();
    if (is_stalled && alike.size() < limits::reported_waits) alike.push_back(open);
    if (!open->progress->has_timed_out()) continue;
    fault_.emplace(MessageFault::Kind::timeout, open->peer(), open->call);
    fault_->limit = open->timeout;
  }
  stalled.insert(stalled.end(), in_background.begin(), in_background.end());
  stalled.resize(std::min(stalled.size(), limits::reported_waits));
  return stalled;
}

std::optional<UnreceivedMessage> Switchboard::find_unreceived(std::span<Transfer* const> stalled) const {
  for (const Transfer* each : stalled) {
    const Arrival* const arrival = each->is_send() ? nullptr : matcher_.unreceived_from(each->peer());
    if (arrival != nullptr) return UnreceivedMessage{.source = arrival->source, .send = arrival->call(rank_)};
  }
  return {};
}

// If their receiver has left, nothing else would tell until the dialling gave up.
std::vector<Call> Switchboard::find_unsent(Instant now) {
  std::vector<Call> unsent;
  for (const Channel* channel : busy_) {
    const std::optional<Call> send =
        channel->pipe() == nullptr && channel->has_output() ? channel->last_send() : std::nullopt;
    if (!send || unsent.size() == limits::reported_waits) continue;
    CallProgress& progress = unlinked_.try_emplace(channel->peer(), forever, now).first->second;
    progress.look(now, 0);
    if (progress.is_stalled()) unsent.push_back(*send);
  }
  return unsent;
}

bool Switchboard::look(Instant now) {
  if (matcher_.awaits_any_rank()) attempt([this] { std::ranges::for_each(channels_, &Channel::expect_not_lost); });
  if (fault_) return false;
  const std::vector<Transfer*> stalled = find_stalled(now);
  const std::vector<Call> unsent = find_unsent(now);
  ask_about_groups(stalled, now);
  is_stalled_ = !stalled.empty() || !unsent.empty();
  std::vector<LinkTraffic> links;
  for (const Channel& channel : channels_) {
    if (channel.pipe() == nullptr || channel.pipe()->is_in_memory()) continue;
    LinkTraffic& link = links.emplace_back(channel.traffic());
    link.awaited = std::ranges::any_of(
        stalled, [&](const Transfer* each) { return each->peer() == link.peer || each->peer() == any_rank; });
  }
  return open_.publish(stalled, unsent, std::move(links), find_unreceived(stalled));
}

}  // namespace rallypoint::detail
