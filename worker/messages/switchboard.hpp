#pragma once

#include <poll.h>

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "worker/messages/channel.hpp"
#include "worker/messages/message_fault.hpp"
#include "worker/transport/engine.hpp"

namespace rallypoint::detail {

/// All of one generation's channels, and the matching between them. It has no lock and no thread, and never waits. Its
/// first fault stops it: nothing moves after that.
class Switchboard {
 public:
  Switchboard(int rank, OpenTransfers& open) : rank_(rank), open_(open) { open.start_generation(); }

  /// Returns true if the transfer's peer is new, and needs a pipe.
  bool start(Transfer& transfer);
  void attach(int peer, std::unique_ptr<Pipe> pipe);

  /// Null unless no transfer is open, no message waits, and the pipe to `peer` is in memory.
  [[nodiscard]] Channel* idle_channel_in_memory(int peer) const {
    if (open_.oldest() != nullptr || matcher_.any_unreceived() != nullptr || fault_ || is_leaving_) return nullptr;
    Channel* const channel = static_cast<std::size_t>(peer) < by_peer_.size() ? by_peer_[peer] : nullptr;
    return channel != nullptr && channel->pipe() != nullptr && channel->pipe()->is_in_memory() ? channel : nullptr;
  }
  void list_if_busy(Channel& channel);

  // These two return how many bytes moved.
  /// Tries the channels that something waits on.
  std::size_t move_busy();
  /// Tries all that have input or room.
  std::size_t move_all() { return move(true); }
  [[nodiscard]] bool is_linked_to(int peer) const { return by_peer_[peer]->pipe() != nullptr; }
  /// Whether all that is awaited comes through memory, and some of it from another CPU.
  [[nodiscard]] bool is_worth_spinning() const;
  [[nodiscard]] bool has_output() const;
  /// Which wakes no sleeper, since that pipe has no socket.
  bool has_input_from_self();

  /// Adds what to poll. False if something can move already.
  bool prepare_for_sleep(std::vector<pollfd>& watched);

  /// Looks for timeouts and stalls, about once in each `wait_slice`. Returns whether the reported waits have changed.
  bool look(Instant now);
  [[nodiscard]] bool is_stalled() const { return is_stalled_; }

  /// From now on, a message in that subgroup that no receive waits for is a fault.
  void note_left(GroupId group);

  enum class Leaving { sending, closing, receiving, saying_goodbye, done };
  /// Takes leaving as far as it can go now. After the first call, no transfer may start.
  /// `may_peers_exit` is whether they may do so without a goodbye.
  Leaving continue_leaving(bool may_peers_exit);
  /// For leaving that has taken `limit`.
  void time_out_leaving(Duration limit);

  [[nodiscard]] const std::optional<MessageFault>& fault() const { return fault_; }

 private:
  /// An optional receive that `leave` need not wait for.
  [[nodiscard]] bool has_lapsed(const Transfer& open) const;
  void withdraw_lapsed();
  Channel& channel_to(int peer, bool& is_new);
  void attempt(const auto& step);
  std::size_t move(bool with_doorbells);
  std::vector<Transfer*> find_stalled(Instant now);
  std::vector<Call> find_unsent(Instant now);
  void ask_about_groups(std::span<Transfer* const> stalled, Instant now);
  [[nodiscard]] std::optional<UnreceivedMessage> find_unreceived(std::span<Transfer* const> stalled) const;
  void note_break(const PeerFault& broken);
  void expect_none_unreceived() const;

  const int rank_;
  OpenTransfers& open_;
  Matcher matcher_;
  std::list<Channel> channels_;
  /// Null where there is none. It grows to the highest peer.
  std::vector<Channel*> by_peer_;
  std::vector<Channel*> busy_;
  std::vector<pollfd> polled_;
  bool is_leaving_ = false;
  bool is_stalled_ = false;
  Instant next_question_{};
  /// The channels whose copies have been waiting for a pipe, and since when.
  std::unordered_map<int, CallProgress> unlinked_;
  std::optional<MessageFault> fault_;
};

}  // namespace rallypoint::detail
