#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "worker/messages/switchboard.hpp"
#include "worker/transport/bell.hpp"

namespace rallypoint::detail {

/// The messages of all of a worker's groups. Safe from any thread.
///
/// One thread that waits for a message is the *driver*: it moves the bytes itself, so that no message has to change
/// threads. While none does, the *courier* does, a thread that starts with the first message and never spins. It also
/// keeps the deadlines, and takes faults to the owner.
///
/// Whoever has touched the pipes wakes a sleeping driver, whose input it may have taken (`after_moving`). A caller that
/// goes wakes the courier if output is pending, or if an urgent transfer is open and the courier is not watching
/// (`hand_over`). All else can wait for the courier's next look.
class Mailbox {
 public:
  /// It is called with none of the mailbox's locks held.
  class Owner {
   public:
    /// Leads to `attach`, or to the job's failure. It does not wait.
    virtual void connect(int peer) = 0;
    /// Returns once the job has failed.
    virtual void on_fault(const MessageFault& fault) noexcept = 0;
    /// After each look at the transfers. `has_changed` is about what `report` gives.
    virtual void on_look(bool is_stalled, bool has_changed) noexcept = 0;
    [[nodiscard]] virtual std::optional<Failure> failure() const = 0;

   protected:
    ~Owner() = default;
  };

  explicit Mailbox(Owner& owner) : owner_(owner) {}
  ~Mailbox() { close({}); }

  /// Begins a generation. Pipes that came since `close` are its.
  void open(int rank);
  /// Ends what is open with `cause`, and drops the pipes and what has come on them.
  void close(const Failure& cause) noexcept;

  /// The short cut for a blocking send or receive of a short message with no label or shape, within a host. There the
  /// bookkeeping of a Transfer would take longer than the message. False if it has done nothing.
  bool try_at_once(bool is_send, int peer, const Envelope& envelope, ByteSpan buffer);

  using Transfers = std::span<Transfer* const>;
  /// With `drives`, it goes on as `wait` does. Returns whether they have ended.
  bool start(Transfers transfers, bool drives);
  /// Moves messages until these have ended, for about one `wait_slice` at most.
  bool wait(Transfers transfers);
  /// Moves what can be moved at once.
  void poll();
  /// Somebody is waiting for these by other means than `wait`.
  void hurry(Transfers transfers);

  using Choice = std::function<bool(const Transfer&)>;
  [[nodiscard]] bool has_open(const Choice& is_chosen);
  /// `wait` for all the open transfers that are chosen and may not lapse, and for a fault to be judged.
  bool wait_for_those(const Choice& choice);
  /// This rank will start no more transfers in that subgroup.
  void note_left(GroupId group);

  /// Waits, for about one `wait_slice` at most, until all that was sent has arrived and no transfer is open, or until
  /// the job has failed. No transfer may start after the first call.
  bool flush(bool may_peers_exit);
  /// For a `flush` that has taken `limit`.
  void time_out_flush(Duration limit);

  // These take no lock that a caller's thread holds for long.
  void attach(int peer, std::unique_ptr<Pipe> pipe);
  /// The job may have failed.
  void interrupt() noexcept;
  /// See `OpenTransfers::report`.
  std::vector<LinkTraffic> report(Activity& activity) const;
  void add_traffic(Activity& activity) const;
  [[nodiscard]] std::uint64_t total_calls() const { return open_.total_calls(); }
  [[nodiscard]] bool is_stalled() const { return is_stalled_; }

 private:
  using Lock = std::unique_lock<std::mutex>;

  Lock enter();
  void let_others_in(Lock& lock);
  void start_courier();
  void take_new_pipes();
  void after_moving();
  void hand_over();
  bool drive(Lock& lock, const auto& is_done);
  void sleep_as_driver(const auto& is_done, Duration limit);

  void run_courier();
  void look(Lock& lock);
  void rest(Lock& lock);
  void end_all(const Failure& cause);

  Owner& owner_;

  std::mutex mutex_;
  /// Threads that are waiting for `mutex_`, which a busy thread would otherwise take again before they had woken.
  std::atomic<int> contenders_ = 0;
  OpenTransfers open_;
  /// Empty while it is closed, and once the job has failed.
  std::optional<Switchboard> board_;
  /// Why each generation has ended.
  std::list<Failure> causes_;

  bool has_driver_ = false;
  bool is_driver_asleep_ = false;
  bool is_slice_over_ = false;
  Waiter waiter_{[this] { is_slice_over_ = true; }};
  LongSpin spin_;
  std::vector<pollfd> watched_by_driver_;
  /// The other threads that are waiting.
  int followers_ = 0;
  std::condition_variable changed_;

  /// Whether a caller has moved messages since the courier last woke.
  bool had_caller_ = false;
  /// Whether input would wake the courier, and whether it is about to wake anyway.
  bool is_courier_watching_ = false;
  bool is_courier_called_ = false;
  AwakeClock clock_;
  Instant next_look_{};
  std::atomic<bool> is_stalled_ = false;
  std::atomic<bool> is_leaving_ = false;
  bool was_leaving_ = false;

  /// Guards what follows, and is taken after `mutex_`.
  std::mutex intake_mutex_;
  std::vector<std::pair<int, std::unique_ptr<Pipe>>> new_pipes_;
  std::atomic<bool> has_new_pipes_ = false;
  bool is_open_ = false;
  std::thread courier_;
  std::atomic<bool> has_courier_ = false;
  /// Made with the first courier, and then kept.
  std::optional<Bell> driver_bell_;
  std::optional<Bell> courier_bell_;
};

}  // namespace rallypoint::detail
