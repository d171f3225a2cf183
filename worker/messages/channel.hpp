#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "worker/algorithms/team.hpp"
#include "worker/messages/frame_writer.hpp"
#include "worker/messages/long_spin.hpp"
#include "worker/messages/matcher.hpp"
#include "worker/messages/open_transfers.hpp"

namespace rallypoint::detail {

/// The messages to and from one peer: offers, the window, and the goodbye. It never waits, and always reads what comes,
/// so that no message holds up another. It throws a MessageFault or a PeerFault, and is then of no more use.
class Channel {
 public:
  Channel(int rank, int peer, Matcher& matcher, OpenTransfers& open)
      : rank_(rank), peer_(peer), matcher_(matcher), open_(open) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  [[nodiscard]] int peer() const { return peer_; }
  /// Null before it has come, and after the goodbyes.
  [[nodiscard]] Pipe* pipe() const { return pipe_.get(); }
  void attach(std::unique_ptr<Pipe> pipe);

  void start_send(Transfer& send);
  /// `receive` has been posted, and waits for a message from this peer.
  void await_message(Transfer& receive);
  /// One of those has been withdrawn.
  void await_one_less() { --awaited_; }
  [[nodiscard]] bool sends_no_more() const { return is_peer_leaving_ || lost_by_; }
  /// `receive` has met `arrival`, which came from this peer.
  void deliver(Transfer& receive, const Arrival& arrival);

  // The short cut, on a pipe in memory that nothing else is waiting on. False if the message must go the long way.
  bool send_at_once(const Envelope& envelope, std::span<const std::byte> body);
  /// It spins for a moment at most.
  bool receive_at_once(const Envelope& expected, ByteSpan buffer, LongSpin& spin);

  /// Returns how many bytes moved.
  std::size_t move_some();

  /// Whether something of ours is waiting on it.
  [[nodiscard]] bool is_busy() const {
    return awaited_ != 0 || is_filling_a_receive() || !offered_.empty() || !accepted_.empty() || has_output() ||
           is_ending();
  }
  [[nodiscard]] bool is_leaving() const { return has_said_closing_ || has_said_goodbye_; }
  [[nodiscard]] bool has_output() const { return !writer_.is_empty(); }
  [[nodiscard]] LinkTraffic traffic() const;
  /// The newest send, without its shape.
  [[nodiscard]] std::optional<Call> last_send() const;

  void ask_if_left(GroupId group);

  // Leaving, once all sends have ended. Each is said once, however often it is called.
  void say_closing();
  [[nodiscard]] bool has_seen_closing() const { return is_closing_seen_ || has_heard_goodbye_ || lost_by_; }
  void say_goodbye();
  [[nodiscard]] bool has_ended() const { return (has_heard_goodbye_ || lost_by_) && !pipe_; }

  /// For a pipe that broke while nothing waited on it. That is a fault only if it is needed again.
  void note_loss(std::string detail);
  [[nodiscard]] bool is_lost() const { return lost_by_.has_value(); }
  void expect_not_lost() const;
  void expect_sends_arrived() const {
    if (last_sent_) expect_not_lost();
  }

  /// For the mailbox: whether it is in the list of busy channels.
  bool is_listed = false;

 private:
  enum class Reading { envelope, text, body };

  [[nodiscard]] bool is_ending() const {
    return (has_said_closing_ && !has_seen_closing()) || (has_said_goodbye_ && pipe_);
  }
  [[nodiscard]] bool is_filling_a_receive() const { return reading_ == Reading::body && target_ != nullptr; }
  std::size_t read_some();
  void on_room_filled();
  void on_head();
  void on_body();
  void on_offer();
  void on_invited_offer();
  void on_accept();
  void on_late_body();
  void on_credit(std::size_t bytes);
  void on_peer_leaving();
  void on_peer_left(GroupId group);
  Arrival& keep_incoming(Bytes body);

  Transfer* take_receive();
  void match(Transfer& receive, const Arrival& arrival);
  void accept(Transfer& receive, std::uint32_t offer);
  void send_eagerly(std::span<const std::byte> body, std::string_view label = {}, std::string_view layout = {});
  void complete_eager(Transfer& receive);
  void return_credit_if_due();
  [[noreturn]] void reject_frame() const;

  const int rank_;
  const int peer_;
  Matcher& matcher_;
  OpenTransfers& open_;
  std::unique_ptr<Pipe> pipe_;
  std::uint64_t bytes_read_ = 0;

  FrameWriter writer_;
  std::optional<Envelope> last_sent_;
  std::string last_label_;
  /// What the peer holds of ours, as far as we have heard.
  std::size_t unreceived_ = 0;
  /// Messages and offers in each direction, which wrap. An offer goes by its number among them.
  std::uint32_t messages_sent_ = 0;
  std::uint32_t messages_come_ = 0;
  /// The newest that has come. It holds only while no message has crossed it or followed it.
  std::optional<Envelope> invitation_;
  /// By their offers: the sends that await an answer, and those of them that only lack room in the window.
  std::unordered_map<std::uint32_t, Transfer*> offered_;
  std::map<std::uint32_t, Transfer*> short_offers_;

  /// Receives that name this peer and are not matched.
  std::size_t awaited_ = 0;
  /// By their offers: the receives that await a body, and the short offers that await a receive or a body.
  std::unordered_map<std::uint32_t, Transfer*> accepted_;
  std::unordered_map<std::uint32_t, Arrival*> short_offers_kept_;
  std::size_t credit_owed_ = 0;

  // The frame that is coming in. Its body goes to the buffer of `target_`, or without one to `incoming_`.
  Arrival incoming_{.source = peer_};
  Transfer* target_ = nullptr;
  Reading reading_ = Reading::envelope;
  ByteSpan room_ = bytes_of(incoming_.envelope);

  bool has_said_closing_ = false;
  bool is_closing_seen_ = false;
  bool has_said_goodbye_ = false;
  bool is_peer_leaving_ = false;
  bool has_heard_goodbye_ = false;
  std::optional<std::string> lost_by_;
};

}  // namespace rallypoint::detail
