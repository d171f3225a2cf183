#include "worker/control/peer_dial.hpp"

#include <utility>

namespace rallypoint::detail {

PeerDial::PeerDial(EventLoop& loop, wire::PeerHandshake handshake, int peer, std::string address,
                   Duration heartbeat_timeout, Done done)
    : loop_(loop),
      fresh_handshake_(std::move(handshake)),
      peer_(peer),
      address_(std::move(address)),
      attempts_(heartbeat_timeout, clock_.now()),
      done_(std::move(done)),
      timer_(loop) {
  clock_.will_look_within(attempts_.attempt_time());
  dial();
}

void PeerDial::dial() {
  try {
    dial_.emplace(loop_, parse_address(address_, "its address"), attempts_.attempt_time(),
                  [this](Descriptor socket, const std::string& problem) {
                    if (!socket) return retry(problem);
                    start_handshake(std::move(socket));
                  });
  } catch (const Error& error) {
    retry(error.what());
  }
}

void PeerDial::start_handshake(Descriptor socket) {
  stream_ = PeerStream{fresh_handshake_};
  connection_.emplace(loop_, std::move(socket),
                      Connection::Handlers{[this](std::string_view bytes) { on_data(bytes); },
                                           [this](const std::string& why) { retry(why); }});
  connection_->send(wire::encode(stream_->handshake.dial(peer_)));
  timer_.after(attempts_.attempt_time(), [this] { retry("no answer to the handshake"); });
}

void PeerDial::on_data(std::string_view bytes) {
  if (!stream_->handshake.proven_peer()) {
    try {
      stream_->shake_hands(bytes, *connection_);
    } catch (const Error& error) {
      return retry(error.what());
    }
    if (!stream_->handshake.proven_peer()) return;
    if (stream_->needs_receipt()) return await_receipt();
  }
  timer_.cancel();
  std::exchange(done_, {})(connection_->release(), {});
}

// A peer that is only slow will yet take this link, so a second must not be dialled beside it.
void PeerDial::await_receipt() {
  connection_->limit_reads(PeerStream::receipt.size());
  timer_.after(attempts_.attempt_time(), [this] {
    if (!attempts_.has_waited_too_long(clock_.now())) return await_receipt();
    std::exchange(done_, {})({}, "the handshake was never completed");
  });
}

void PeerDial::retry(const std::string& problem) {
  connection_.reset();
  timer_.cancel();
  if (const std::optional<Duration> rest = attempts_.on_failure(clock_.now())) {
    return timer_.after(*rest, [this] { dial(); });
  }
  std::exchange(done_, {})({}, problem);
}

}  // namespace rallypoint::detail
