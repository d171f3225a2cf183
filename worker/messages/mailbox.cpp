#include "worker/messages/mailbox.hpp"

#include <algorithm>
#include <array>

#include "common/base/threads.hpp"

namespace rallypoint::detail {
namespace {

/// While callers are moving messages themselves, the courier only looks in this often. If it watched the pipes, each
/// message would wake it.
constexpr std::chrono::milliseconds standby_time{10};

bool have_ended(Mailbox::Transfers transfers) { return std::ranges::all_of(transfers, &Transfer::has_ended); }

}  // namespace

Mailbox::Lock Mailbox::enter() {
  Lock lock(mutex_, std::try_to_lock);
  if (lock) return lock;
  ++contenders_;
  lock.lock();
  --contenders_;
  return lock;
}

void Mailbox::let_others_in(Lock& lock) {
  if (contenders_.load(std::memory_order_relaxed) == 0) return;
  lock.unlock();
  while (contenders_ != 0) std::this_thread::yield();
  lock.lock();
}

void Mailbox::open(int rank) {
  const Lock lock = enter();
  board_.emplace(rank, open_);
  const std::lock_guard intake(intake_mutex_);
  is_open_ = true;
  if (has_new_pipes_) start_courier();
}

void Mailbox::close(const Failure& cause) noexcept {
  std::thread courier;
  {
    const Lock lock = enter();
    end_all(cause);
    const std::lock_guard intake(intake_mutex_);
    is_open_ = has_courier_ = has_new_pipes_ = false;
    new_pipes_.clear();
    courier = std::move(courier_);
  }
  if (!courier.joinable()) return;
  courier_bell_->ring();
  courier.join();
}

void Mailbox::end_all(const Failure& cause) {
  if (!board_) return;
  open_.end_all(causes_.emplace_back(cause));
  board_.reset();
  is_stalled_ = false;
  after_moving();
}

/// With `intake_mutex_` held.
void Mailbox::start_courier() try {
  if (has_courier_ || !is_open_) return;
  if (!courier_bell_ && !has_spare_descriptors(2)) {
    raise_system("it needs 2 more descriptors, and 1 for each peer", EMFILE);
  }
  if (!driver_bell_) driver_bell_.emplace();
  if (!courier_bell_) courier_bell_.emplace();
  courier_ = start_thread([this] { run_courier(); });
  has_courier_ = true;
} catch (const std::system_error& error) {
  raise_system("cannot start a thread", error.code().value());
}

void Mailbox::attach(int peer, std::unique_ptr<Pipe> pipe) {
  const std::lock_guard intake(intake_mutex_);
  // Its peer must not wait for a mailbox that will never open again.
  if (!is_open_ && is_leaving_) return;
  start_courier();
  new_pipes_.emplace_back(peer, std::move(pipe));
  has_new_pipes_ = true;
  if (!has_courier_) return;
  courier_bell_->ring();
  driver_bell_->ring();
}

void Mailbox::take_new_pipes() {
  if (!has_new_pipes_.load(std::memory_order_relaxed)) return;
  const std::lock_guard intake(intake_mutex_);
  has_new_pipes_ = false;
  for (auto& [peer, pipe] : std::exchange(new_pipes_, {})) board_->attach(peer, std::move(pipe));
  is_courier_watching_ = false;
}

void Mailbox::interrupt() noexcept {
  if (has_courier_) courier_bell_->ring();
}

/// Tells the threads that sleep of what another has done.
void Mailbox::after_moving() {
  if (is_driver_asleep_) driver_bell_->ring();
  is_driver_asleep_ = false;
  if (open_.take_news() && followers_ != 0) changed_.notify_all();
  if (board_ && board_->fault() && !std::exchange(is_courier_called_, true)) courier_bell_->ring();
}

/// For a caller that leaves the rest to others.
void Mailbox::hand_over() {
  had_caller_ = true;
  after_moving();
  if (has_driver_ || !board_) return;
  if (followers_ != 0) return changed_.notify_all();
  const bool needs_courier =
      board_->has_output() || (open_.has_urgent() && (!is_courier_watching_ || board_->has_input_from_self()));
  if (needs_courier && !std::exchange(is_courier_called_, true)) courier_bell_->ring();
}

void Mailbox::sleep_as_driver(const auto& is_done, Duration limit) {
  Lock lock = enter();
  if (!board_ || has_new_pipes_ || is_done()) return;
  // This takes the rings that were meant for the courier.
  is_courier_watching_ = false;
  const bool may_sleep = board_->move_all() == 0 && board_->prepare_for_sleep(watched_by_driver_);
  after_moving();
  if (!may_sleep || is_done()) return watched_by_driver_.clear();
  is_driver_asleep_ = true;
  lock.unlock();
  driver_bell_->sleep(watched_by_driver_, limit);
  lock.lock();
  is_driver_asleep_ = false;
}

bool Mailbox::drive(Lock& lock, const auto& is_done) {
  if (has_driver_ && !is_done()) {
    after_moving();
    ++followers_;
    changed_.wait_for(lock, wait_slice, [&] { return is_done() || !has_driver_; });
    --followers_;
    return is_done();
  }
  const auto has_moved = [&] {
    if (!board_) return true;
    take_new_pipes();
    const std::size_t bytes = board_->move_busy();
    after_moving();
    waiter_.note_progress(bytes);
    return bytes != 0 || is_slice_over_ || is_done();
  };
  if (!is_done()) {
    has_driver_ = true;
    is_slice_over_ = false;
    waiter_.begin_call();
    while (!is_done() && !is_slice_over_) {
      let_others_in(lock);
      if (has_moved() || (board_->is_worth_spinning() && spin_.until(has_moved))) continue;
      lock.unlock();
      const auto has_moved_locked = [&] {
        const Lock held = enter();
        return has_moved();
      };
      waiter_.wait_until(has_moved_locked, [&](Duration limit) { sleep_as_driver(is_done, limit); });
      lock.lock();
    }
    has_driver_ = false;
  }
  hand_over();
  return is_done();
}

bool Mailbox::try_at_once(bool is_send, int peer, const Envelope& envelope, ByteSpan buffer) {
  const Lock lock(mutex_, std::try_to_lock);
  if (!lock || !board_ || has_driver_ || contenders_.load(std::memory_order_relaxed) != 0) return false;
  Channel* const channel = board_->idle_channel_in_memory(peer);
  if (channel == nullptr) return false;
  if (!(is_send ? channel->send_at_once(envelope, buffer) : channel->receive_at_once(envelope, buffer, spin_)))
    return false;
  open_.count_at_once(is_send, buffer.size());
  had_caller_ = true;
  if (!channel->has_output()) return true;
  board_->list_if_busy(*channel);
  hand_over();
  return true;
}

bool Mailbox::start(Transfers transfers, bool drives) {
  Lock lock = enter();
  if (!has_courier_.load(std::memory_order_relaxed)) {
    const std::lock_guard intake(intake_mutex_);
    start_courier();
  }
  std::array<int, 2> new_peers{any_rank, any_rank};
  for (std::size_t index = 0; Transfer * transfer : transfers) {
    const int peer = transfer->peer();
    if (!board_) {
      open_.add(*transfer);
      open_.end(*transfer, &causes_.back());
    } else if (board_->start(*transfer)) {
      new_peers.at(index++) = peer;
    }
    if (!drives && transfer->call.count > most_eager_bytes) open_.mark_urgent(*transfer);
  }
  if (new_peers.front() != any_rank) {
    lock.unlock();
    for (const int peer : new_peers) {
      if (peer != any_rank) owner_.connect(peer);
    }
    lock.lock();
    // Without a link, a peer that leaves could not say that it has sent nothing.
    if (transfers.front()->is_optional) drive(lock, [&] { return !board_ || board_->is_linked_to(new_peers.front()); });
  }
  if (drives) return drive(lock, [&] { return have_ended(transfers); });
  hand_over();
  return have_ended(transfers);
}

bool Mailbox::wait(Transfers transfers) {
  Lock lock = enter();
  return drive(lock, [&] { return have_ended(transfers); });
}

void Mailbox::poll() {
  const Lock lock(mutex_, std::try_to_lock);
  if (!lock || has_driver_ || !board_) return;
  take_new_pipes();
  board_->move_busy();
  hand_over();
}

void Mailbox::hurry(Transfers transfers) {
  const Lock lock = enter();
  for (Transfer* transfer : transfers) open_.mark_urgent(*transfer);
  hand_over();
}

bool Mailbox::has_open(const Choice& is_chosen) {
  const Lock lock = enter();
  return open_.find(is_chosen) != nullptr;
}

bool Mailbox::wait_for_those(const Choice& choice) {
  const auto is_chosen = [&](const Transfer& open) { return !open.may_lapse() && choice(open); };
  Lock lock = enter();
  for (Transfer* open = open_.oldest(); open != nullptr; open = open->newer) {
    if (is_chosen(*open)) open->waiting_threads = std::max(open->waiting_threads.load(), 1);
  }
  return drive(lock, [&] { return !board_ || (!board_->fault() && open_.find(is_chosen) == nullptr); });
}

void Mailbox::note_left(GroupId group) {
  const Lock lock = enter();
  if (board_) board_->note_left(group);
  after_moving();
}

bool Mailbox::flush(bool may_peers_exit) {
  Lock lock = enter();
  return drive(lock, [&] {
    if (!board_) return true;
    take_new_pipes();
    const Switchboard::Leaving stage = board_->continue_leaving(may_peers_exit);
    if (stage == Switchboard::Leaving::receiving || stage == Switchboard::Leaving::done) is_leaving_ = true;
    return stage == Switchboard::Leaving::done;
  });
}

void Mailbox::time_out_flush(Duration limit) {
  const Lock lock = enter();
  if (board_) board_->time_out_leaving(limit);
  after_moving();
}

void Mailbox::run_courier() {
  Lock lock = enter();
  clock_.will_look_within(wait_slice);
  while (board_) {
    is_courier_called_ = false;
    const std::optional<MessageFault> fault = board_->fault();
    lock.unlock();
    if (fault) owner_.on_fault(*fault);
    const std::optional<Failure> cause = owner_.failure();
    lock = enter();
    if (cause) return end_all(*cause);
    rest(lock);
    if (board_ && clock_.now() >= next_look_) look(lock);
  }
}

/// Moves what can be moved, and if nothing can, sleeps.
void Mailbox::rest(Lock& lock) {
  if (!board_) return;
  // A driver that sleeps is watching everything. One that does not may be too busy with its own peer.
  if (!is_driver_asleep_) {
    take_new_pipes();
    const bool has_moved = board_->move_all() != 0;
    after_moving();
    if (board_->fault()) return;
    if (has_moved && !has_driver_) return let_others_in(lock);
  }
  std::vector<pollfd> watched;
  const bool is_needed = !std::exchange(had_caller_, false) || open_.has_urgent() || board_->has_output();
  is_courier_watching_ = is_needed && !has_driver_;
  if (is_courier_watching_ && !board_->prepare_for_sleep(watched)) return;
  const Duration limit =
      is_courier_watching_ ? std::min<Duration>(next_look_ - clock_.now(), wait_slice) : standby_time;
  lock.unlock();
  courier_bell_->sleep(watched, limit);
  lock = enter();
  is_courier_watching_ = false;
}

void Mailbox::look(Lock& lock) {
  const Instant began = std::chrono::steady_clock::now();
  const Instant now = clock_.now(began);
  const bool has_changed = board_->look(now) || was_leaving_ != is_leaving_;
  // A look visits every open transfer, and with very many would otherwise leave the callers no time with the lock.
  next_look_ = now + std::max<Duration>(wait_slice, 10 * (std::chrono::steady_clock::now() - began));
  was_leaving_ = is_leaving_;
  is_stalled_ = board_->is_stalled();
  lock.unlock();
  owner_.on_look(is_stalled_, has_changed);
  lock = enter();
}

std::vector<LinkTraffic> Mailbox::report(Activity& activity) const {
  activity.is_leaving = is_leaving_;
  return open_.report(activity);
}

void Mailbox::add_traffic(Activity& activity) const {
  open_.add_traffic(activity);
  activity.time_waiting += waiter_.time_waiting();
}

}  // namespace rallypoint::detail
