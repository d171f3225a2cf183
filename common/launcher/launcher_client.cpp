#include "common/launcher/launcher_client.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/base/limits.hpp"
#include "common/base/secrets.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

constexpr Duration longest_launcher_period = std::chrono::seconds(1);
constexpr Duration shortest_redial_delay = std::chrono::milliseconds(10);
/// Even a job whose workers may be silent for ever does not wait for ever for a tracker that cannot be dialled.
constexpr Duration default_silence_limit = std::chrono::seconds(30);

}  // namespace

LauncherClient::LauncherClient(EventLoop& loop, TrackerContact contact, wire::Attach attach, Duration limit,
                               Handlers handlers)
    : loop_(loop),
      contact_(std::move(contact)),
      attach_(std::move(attach)),
      first_limit_(limit),
      handlers_(std::move(handlers)),
      last_heard_(clock_.now()),
      redial_(loop),
      ticks_(loop) {
  dial();
  tick();
}

void LauncherClient::send(const wire::Message& message) {
  if (is_attached_) connection_->send(wire::encode(message));
}

void LauncherClient::close() {
  is_attached_ = false;
  connection_.reset();
  dial_.reset();
  redial_.cancel();
  ticks_.cancel();
}

void LauncherClient::dial() {
  const Address& address = contact_.addresses[dials_++ % contact_.addresses.size()];
  dial_.emplace(loop_, address, limits::handshake_time, [this](Descriptor socket, const std::string& problem) {
    if (!socket) return disconnect(problem);
    greet(std::move(socket));
  });
}

void LauncherClient::greet(Descriptor socket) {
  reader_ = {};
  connected_at_ = clock_.now();
  connection_.emplace(loop_, std::move(socket),
                      Connection::Handlers{[this](std::string_view bytes) { on_data(bytes); },
                                           [this](const std::string& reason) { disconnect(reason); }});
  connection_->send(contact_.has_handshake ? wire::encode(wire::make_hello(nonces_)) : wire::encode(attach_));
}

void LauncherClient::on_data(std::string_view bytes) try {
  while (connection_) {
    const std::optional<wire::Message> message =
        reader_.take(bytes, is_attached_ ? limits::frame_bytes : limits::handshake_frame_bytes);
    if (!message) return;
    if (is_attached_) {
      last_heard_ = clock_.now();
      handlers_.on_message(*message);
    } else {
      answer(*message);
    }
  }
} catch (const Error& error) {
  disconnect(error.what());
  // Later, a refusal proves nothing: another job's tracker may have the port for a while.
  if (!welcome_) declare_lost(ErrorCode::refused, error.what());
}

void LauncherClient::answer(const wire::Message& greeting) {
  const auto refuse = [](const std::string& reason) { throw Error(ErrorCode::refused, reason); };
  if (const auto* refusal = std::get_if<wire::Refusal>(&greeting)) refuse(printable(refusal->reason));
  if (const auto* challenge = std::get_if<wire::Challenge>(&greeting)) {
    if (const std::optional<std::string> objection = wire::objection_to(*challenge, contact_.token)) refuse(*objection);
    nonces_.tracker = challenge->nonce;
    attach_.proof = nonces_.callers_proof(contact_.token);
    return connection_->send(wire::encode(attach_));
  }
  const auto* welcome = std::get_if<wire::Welcome>(&greeting);
  if (welcome == nullptr) return;
  if (contact_.has_handshake && !same_secret(welcome->proof, nonces_.trackers_proof(contact_.token, welcome->job))) {
    refuse("it cannot prove that it holds the job's token");
  }
  // Our reports would end the tasks of that name in the next job at this address.
  // A resumed tracker may not know the job's name yet.
  if (welcome_ && !welcome_->job.empty() && welcome_->job != welcome->job) refuse("it now serves another job");
  welcome_ = *welcome;
  is_attached_ = true;
  is_lost_ = false;
  redial_delay_ = {};
  last_heard_ = clock_.now();
  tick();
  handlers_.on_attached();
}

void LauncherClient::disconnect(const std::string& problem) {
  problem_ = problem;
  is_attached_ = false;
  connection_.reset();
  redial_.after(redial_delay_, [this] { dial(); });
  redial_delay_ = std::clamp(2 * redial_delay_, shortest_redial_delay, std::max(shortest_redial_delay, period()));
}

void LauncherClient::tick() {
  const Instant now = clock_.now();
  clock_.will_look_within(period());
  ticks_.after(period(), [this] { tick(); });
  send(wire::Heartbeat{});
  // A connection can die without a word. Half the time is left for a new one.
  if (connection_ && welcome_ && now - std::max(last_heard_, connected_at_) > welcome_->heartbeat_timeout / 2) {
    disconnect({});
  }
  if (now - last_heard_ >= silence_limit()) {
    declare_lost(ErrorCode::tracker_lost,
                 fmt::format("no answer within {}{}; check the address, and that the job is still running",
                             describe(silence_limit()), problem_.empty() ? "" : " (" + problem_ + ")"));
  }
}

void LauncherClient::declare_lost(ErrorCode code, const std::string& problem) {
  if (std::exchange(is_lost_, true)) return;
  // A connection that came back to life would answer reports that the launcher has since taken back.
  if (is_attached_) disconnect(problem_);
  handlers_.on_lost({code, fmt::format("{} the tracker at {}: {}", welcome_ ? "lost" : "cannot attach to",
                                       to_string(contact_.addresses.front()), problem)});
}

Duration LauncherClient::period() const {
  return std::min(welcome_ ? welcome_->heartbeat_period : first_limit_, longest_launcher_period);
}

Duration LauncherClient::silence_limit() const {
  if (!welcome_) return first_limit_;
  return welcome_->heartbeat_timeout >= forever && !connection_ ? default_silence_limit : welcome_->heartbeat_timeout;
}

}  // namespace rallypoint::detail
