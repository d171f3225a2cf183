#include "worker/messages/channel.hpp"

#include <cstring>
#include <utility>

#include "worker/messages/message_fault.hpp"
#include "worker/transport/engine.hpp"
#include "worker/transport/shm/copying.hpp"

namespace rallypoint::detail {
namespace {

using Kind = Envelope::Kind;

/// Of one `move_some`, in each direction, so that the other direction and the other channels get their turn.
constexpr std::size_t turn_bytes = 64 * kibibyte;

bool fits(const Call& receive, const Arrival& arrival) {
  const Envelope& envelope = arrival.envelope;
  const std::string_view label = std::string_view(arrival.text).substr(0, envelope.label_size);
  return (receive.count == envelope.size || receive.count == any_size) &&
         receive.claims.agrees_with({.type = envelope.type, .shape = envelope.shape}) &&
         (label.empty() || receive.label.empty() || label == receive.label);
}

}  // namespace

void Channel::attach(std::unique_ptr<Pipe> pipe) {
  if (pipe_ || has_ended()) return;
  pipe_ = std::move(pipe);
  writer_.attach(pipe_.get());
}

void Channel::start_send(Transfer& send) {
  const Call& call = send.call;
  // An invitation may have come.
  if (call.count > most_eager_bytes && pipe_ && pipe_->is_in_memory()) read_some();
  expect_not_lost();
  if (has_heard_goodbye_) throw MessageFault(MessageFault::Kind::unanswered, peer_, call);
  Envelope& envelope = last_sent_.emplace(Envelope{
      .tag = call.tag, .group = call.group, .size = call.count, .type = call.claims.type, .shape = call.claims.shape});
  last_label_ = call.label;
  const bool is_short = call.count <= most_eager_bytes;
  if (is_short && unreceived_ < unreceived_window_bytes) {
    send_eagerly(send.buffer, call.label, call.layout);
    return open_.end(send);
  }
  const bool is_invited = !is_short && invitation_ && invitation_->number == messages_sent_ &&
                          invitation_->group == call.group && invitation_->tag == call.tag;
  envelope.kind = is_invited ? Kind::invited_offer : Kind::offer;
  envelope.number = send.offer = ++messages_sent_;
  if (is_invited) {
    send.is_matched = true;
    writer_.write(envelope, {}, call.label, call.layout);
    return writer_.write_in_parts(send);
  }
  offered_[send.offer] = &send;
  if (is_short) short_offers_[send.offer] = &send;
  writer_.write(envelope, {}, call.label, call.layout);
}

void Channel::send_eagerly(std::span<const std::byte> body, std::string_view label, std::string_view layout) {
  ++messages_sent_;
  unreceived_ += charge_for(body.size());
  last_sent_->number = std::exchange(credit_owed_, 0);
  writer_.write(*last_sent_, body, label, layout);
}

bool Channel::send_at_once(const Envelope& envelope, std::span<const std::byte> body) {
  if (is_peer_leaving_ || unreceived_ >= unreceived_window_bytes) return false;
  last_sent_ = envelope;
  last_label_.clear();
  send_eagerly(body);
  return true;
}

bool Channel::receive_at_once(const Envelope& expected, ByteSpan buffer, LongSpin& spin) {
  if (reading_ != Reading::envelope || room_.size() != sizeof(Envelope) || has_heard_goodbye_) return false;
  Pipe::Written frame;
  const auto has_come = [&] {
    frame = pipe_->peek();
    return !frame.front.empty() || !frame.back.empty();
  };
  if (!has_come() && !(pipe_->is_worth_spinning() && spin.until(has_come))) return false;
  if (frame.front.size() < sizeof(Envelope)) return false;
  Envelope envelope;
  std::memcpy(&envelope, frame.front.data(), sizeof envelope);
  const std::size_t head_size = sizeof envelope + envelope.padding;
  const std::span<const std::byte> body = frame.back.empty() ? clip(frame.front, head_size, SIZE_MAX) : frame.back;
  const bool is_whole =
      body.size() == buffer.size() && frame.front.size() + frame.back.size() == head_size + body.size();
  if (!is_whole || envelope.kind != Kind::message || envelope.group != expected.group || envelope.tag != expected.tag ||
      envelope.size != expected.size || envelope.type != expected.type ||
      envelope.label_size + envelope.layout_size != 0) {
    return false;
  }
  copy_between_cores(buffer.data(), body);
  pipe_->skip();
  ++messages_come_;
  unreceived_ -= envelope.number;
  credit_owed_ += charge_for(buffer.size());
  return_credit_if_due();
  return true;
}

void Channel::on_credit(std::size_t bytes) {
  unreceived_ -= bytes;
  while (!short_offers_.empty() && unreceived_ < unreceived_window_bytes) {
    Transfer& send = *short_offers_.extract(short_offers_.begin()).mapped();
    offered_.erase(send.offer);
    unreceived_ += charge_for(send.buffer.size());
    writer_.write({.kind = Kind::late_body, .number = send.offer, .size = send.buffer.size()}, send.buffer);
    open_.end(send);
  }
}

void Channel::on_accept() {
  const auto offer = offered_.extract(incoming_.envelope.number);
  if (!offer) return;  // Its late body crossed the answer.
  short_offers_.erase(offer.key());
  offer.mapped()->is_matched = true;
  writer_.write_in_parts(*offer.mapped());
}

void Channel::await_message(Transfer& receive) {
  ++awaited_;
  if (receive.is_optional && sends_no_more()) return;
  expect_not_lost();
  if (is_peer_leaving_) throw MessageFault(MessageFault::Kind::unanswered, peer_, receive.call);
  // It saves the sender a round trip. Over TCP it would be paced behind our last long message, and cost more than that.
  if (receive.buffer.size() <= most_eager_bytes || awaited_ != 1 || !pipe_ || !pipe_->is_in_memory()) return;
  writer_.write(
      {.kind = Kind::invitation, .tag = receive.call.tag, .number = messages_come_, .group = receive.call.group});
}

void Channel::match(Transfer& receive, const Arrival& arrival) {
  if (!fits(receive.call, arrival)) {
    throw MessageFault(MessageFault::Kind::differs, peer_, receive.call, arrival.call(rank_));
  }
  if (receive.call.count == any_size) {
    receive.owned.resize(arrival.envelope.size);
    receive.buffer = receive.owned;
  }
  receive.call.root = peer_;
  receive.is_matched = true;
}

void Channel::deliver(Transfer& receive, const Arrival& arrival) {
  match(receive, arrival);
  if (arrival.envelope.kind == Kind::offer) return accept(receive, arrival.envelope.number);
  copy_bytes(receive.buffer.data(), arrival.body.data(), arrival.body.size());
  complete_eager(receive);
}

void Channel::accept(Transfer& receive, std::uint32_t offer) {
  expect_not_lost();
  short_offers_kept_.erase(offer);
  accepted_[offer] = &receive;
  writer_.write({.kind = Kind::accept, .number = offer});
}

void Channel::complete_eager(Transfer& receive) {
  credit_owed_ += charge_for(receive.buffer.size());
  return_credit_if_due();
  open_.end(receive);
}

// Credit mostly rides on messages that go the other way. A sender that lacks it says so by a short offer.
void Channel::return_credit_if_due() {
  const std::size_t due = short_offers_kept_.empty() ? unreceived_window_bytes / 2 : 1;
  if (credit_owed_ < due || has_said_goodbye_) return;
  const auto credit = static_cast<std::uint32_t>(std::exchange(credit_owed_, 0));
  writer_.write({.kind = Kind::credit, .number = credit});
}

Transfer* Channel::take_receive() {
  Transfer* const receive = matcher_.take_receive(peer_, incoming_.envelope);
  if (receive != nullptr && receive->peer() != any_rank) --awaited_;
  return receive;
}

Arrival& Channel::keep_incoming(Bytes body) {
  if (matcher_.has_left(incoming_.envelope.group)) {
    throw MessageFault(MessageFault::Kind::unreceived, peer_, {}, incoming_.call(rank_));
  }
  return matcher_.keep({peer_, incoming_.envelope, incoming_.text, std::move(body)});
}

void Channel::on_offer() {
  if (Transfer* receive = take_receive()) return deliver(*receive, incoming_);
  Arrival& kept = keep_incoming({});
  if (kept.envelope.size > most_eager_bytes) return;
  short_offers_kept_[kept.envelope.number] = &kept;
  return_credit_if_due();
}

void Channel::on_invited_offer() {
  Transfer* const receive = take_receive();
  if (receive == nullptr) reject_frame();
  match(*receive, incoming_);
  accepted_[incoming_.envelope.number] = receive;
}

void Channel::on_late_body() {
  const std::uint32_t offer = incoming_.envelope.number;
  if (const auto accepted = accepted_.extract(offer)) {
    Transfer& receive = *accepted.mapped();
    if (receive.buffer.size() != incoming_.body.size()) reject_frame();
    copy_bytes(receive.buffer.data(), incoming_.body.data(), incoming_.body.size());
    return complete_eager(receive);
  }
  const auto kept = short_offers_kept_.extract(offer);
  if (!kept || kept.mapped()->envelope.size != incoming_.body.size()) reject_frame();
  kept.mapped()->envelope.kind = Kind::message;
  kept.mapped()->body = std::exchange(incoming_.body, {});
}

void Channel::on_peer_leaving() {
  is_peer_leaving_ = true;
  for (const Transfer* open = open_.oldest(); open != nullptr; open = open->newer) {
    if (open->peer() == peer_ && (open->is_send() ? has_heard_goodbye_ : !open->may_lapse())) {
      throw MessageFault(MessageFault::Kind::unanswered, peer_, open->call);
    }
  }
  if (has_heard_goodbye_) return say_goodbye();
  if (!has_said_goodbye_) writer_.write({.kind = Kind::closing_seen});
}

void Channel::ask_if_left(GroupId group) {
  if (pipe_ && !has_output() && !has_said_goodbye_)
    writer_.write({.kind = Kind::has_left_group_question, .group = group});
}

void Channel::on_peer_left(GroupId group) {
  const Transfer* const in_vain = open_.find([&](const Transfer& open) {
    return !open.is_send() && !open.is_matched && !open.may_lapse() && open.peer() == peer_ && open.call.group == group;
  });
  if (in_vain != nullptr) throw MessageFault(MessageFault::Kind::unanswered, peer_, in_vain->call);
}

void Channel::say_closing() {
  if (has_said_goodbye_ || std::exchange(has_said_closing_, true)) return;
  writer_.write({.kind = Kind::closing});
}

void Channel::say_goodbye() {
  if (!std::exchange(has_said_goodbye_, true)) writer_.write({.kind = Kind::goodbye});
}

/// Finds the room for the body.
void Channel::on_head() {
  const Envelope& envelope = incoming_.envelope;
  target_ = nullptr;
  if (envelope.kind == Kind::part) {
    const auto accepted = accepted_.find(envelope.number);
    if (accepted == accepted_.end()) reject_frame();
    target_ = accepted->second;
    room_ = clip(target_->buffer, target_->bytes_moved, envelope.size);
    if (room_.size() != envelope.size) reject_frame();
    return;
  }
  if (envelope.kind != Kind::message && envelope.kind != Kind::late_body) return;
  if (envelope.size > most_eager_bytes) reject_frame();
  if (envelope.kind == Kind::message) target_ = take_receive();
  if (target_ != nullptr) {
    match(*target_, incoming_);
    room_ = target_->buffer;
  } else {
    incoming_.body.resize(envelope.size);
    room_ = incoming_.body;
  }
}

void Channel::on_body() {
  const Envelope& envelope = incoming_.envelope;
  switch (envelope.kind) {
    case Kind::message:
      ++messages_come_;
      on_credit(envelope.number);
      if (target_ != nullptr) return complete_eager(*target_);
      // A receive may have been posted while the body was coming.
      if (Transfer* receive = take_receive()) return deliver(*receive, incoming_);
      keep_incoming(std::exchange(incoming_.body, {}));
      return;
    case Kind::offer:
      ++messages_come_;
      return on_offer();
    case Kind::invited_offer:
      ++messages_come_;
      return on_invited_offer();
    case Kind::invitation:
      invitation_ = envelope;
      return;
    case Kind::accept:
      return on_accept();
    case Kind::part:
      target_->bytes_moved += envelope.size;
      if (target_->bytes_moved != target_->buffer.size()) return;
      accepted_.erase(envelope.number);
      return open_.end(*target_);
    case Kind::late_body:
      return on_late_body();
    case Kind::credit:
      return on_credit(envelope.number);
    case Kind::closing:
      return on_peer_leaving();
    case Kind::has_left_group_question:
      if (!matcher_.has_left(envelope.group) || has_said_goodbye_) return;
      return writer_.write({.kind = Kind::has_left_group, .group = envelope.group});
    case Kind::has_left_group:
      return on_peer_left(envelope.group);
    case Kind::closing_seen:
      is_closing_seen_ = true;
      return;
    case Kind::goodbye:
      has_heard_goodbye_ = true;
      return on_peer_leaving();
  }
  reject_frame();
}

void Channel::on_room_filled() {
  const Envelope& envelope = incoming_.envelope;
  if (reading_ == Reading::envelope) {
    reading_ = Reading::text;
    const std::size_t size = envelope.label_size + envelope.layout_size + envelope.padding;
    if (size != incoming_.text.size()) incoming_.text.resize(size);
    room_ = std::as_writable_bytes(std::span(incoming_.text));
  }
  if (reading_ == Reading::text && room_.empty()) {
    reading_ = Reading::body;
    on_head();
  }
  if (reading_ == Reading::body && room_.empty()) {
    reading_ = Reading::envelope;
    room_ = bytes_of(incoming_.envelope);
    on_body();
  }
}

// It stops after a frame, unless the next is at hand: asking for more would delay the caller whose message has come.
std::size_t Channel::read_some() {
  std::size_t total = 0;
  while (!has_heard_goodbye_) {
    const std::size_t size = pipe_->read(room_, is_filling_a_receive() ? target_->buffer.size() : 0);
    if (size == 0) break;
    total += size;
    room_ = room_.subspan(size);
    if (room_.empty()) on_room_filled();
    if ((reading_ == Reading::envelope || total >= turn_bytes) && !pipe_->has_input_at_hand()) break;
  }
  bytes_read_ += total;
  return total;
}

std::size_t Channel::move_some() {
  if (!pipe_) return 0;
  const std::size_t read = read_some();
  std::size_t written = 0;
  while (has_output() && written < turn_bytes) {
    Transfer* completed = nullptr;
    const std::size_t size = writer_.write_some(completed);
    if (size == 0) break;
    written += size;
    if (completed != nullptr) open_.end(*completed);
  }
  if (has_heard_goodbye_ && !has_output()) {
    writer_.attach(nullptr);
    pipe_.reset();
  }
  return read + written;
}

void Channel::note_loss(std::string detail) {
  lost_by_ = std::move(detail);
  has_said_goodbye_ = true;
  writer_ = {};
  pipe_.reset();
}

void Channel::expect_not_lost() const {
  if (lost_by_) throw PeerFault(PeerFault::Kind::broken, peer_, *lost_by_);
}

LinkTraffic Channel::traffic() const {
  return {
      .peer = peer_, .sent = writer_.total(), .received = bytes_read_, .blocked = has_output(), .group = mailbox_links};
}

std::optional<Call> Channel::last_send() const {
  if (!last_sent_) return {};
  Call send = Arrival{.envelope = *last_sent_}.call(peer_);
  send.label = last_label_;
  return send;
}

void Channel::reject_frame() const {
  throw PeerFault(PeerFault::Kind::broken, peer_, "it sent a message that cannot be read");
}

}  // namespace rallypoint::detail
