#include <fmt/format.h>
#include <rallypoint/tracker.hpp>

#include "common/base/limits.hpp"
#include "common/base/secrets.hpp"
#include "common/base/text.hpp"
#include "common/launcher/launcher_client.hpp"
#include "common/net/blocking_request.hpp"
#include "common/protocol/frames.hpp"
#include "common/protocol/handshake.hpp"
#include "tracker/settings/tracker_config.hpp"
#include "tracker/status/fetch.hpp"

namespace rallypoint {

using namespace detail;

struct RemoteTracker::State {
  Address address;
  std::string token;
  std::string viewing_key;
  std::string protocol;
};

RemoteTracker::RemoteTracker(std::string_view address, const TrackerSettings& settings) {
  constexpr std::string_view scheme = "http://";
  constexpr std::string_view key_parameter = "key=";
  address = trim(address);
  State state;
  if (address.starts_with(scheme)) {
    address.remove_prefix(scheme.size());
    if (const std::size_t found = address.find(key_parameter); found != std::string_view::npos) {
      const std::string_view rest = address.substr(found + key_parameter.size());
      state.viewing_key = rest.substr(0, rest.find_first_of("&#"));
    }
    address = address.substr(0, address.find_first_of("/?"));
  }
  state.address = parse_address(address, "the tracker's address");
  state.protocol = settings.protocol.value_or("native");
  if (settings.no_token != true && state.protocol == "native") state.token = given_token(settings);
  if (state.viewing_key.empty() && !state.token.empty()) state.viewing_key = viewing_key(state.token);
  state_ = std::make_shared<const State>(std::move(state));
}

TrackerContact RemoteTracker::contact() const {
  if (state_->protocol == "federated") throw Error(ErrorCode::unsupported, "protocol federated takes no launchers");
  return {.addresses = {state_->address}, .token = state_->token, .has_handshake = state_->protocol != "xgboost"};
}

std::string RemoteTracker::token() const { return state_->token; }
std::string RemoteTracker::status_url() const { return status_page_url(state_->address, state_->viewing_key); }

std::string RemoteTracker::status(Seconds limit) const {
  return fetch_status(state_->address, state_->viewing_key, to_limit(limit));
}

void RemoteTracker::report_exit(std::string_view task_id, std::string_view how, Seconds limit) const {
  const std::string where = to_string(state_->address);
  const auto refuse = [&](const std::string& reason) {
    throw Error(ErrorCode::refused, fmt::format("cannot report to the tracker at {}: {}", where, printable(reason)));
  };
  wire::Nonces nonces;
  wire::FrameReader reader;
  bool was_heard = false;
  const std::string hello = wire::encode(wire::make_hello(nonces));
  blocking_request(state_->address, to_limit(limit), hello, [&](std::string_view input) -> std::optional<std::string> {
    const std::optional<wire::Message> message = reader.take(input, limits::handshake_frame_bytes);
    if (!message) return "";
    if (const auto* refusal = std::get_if<wire::Refusal>(&*message)) refuse(refusal->reason);
    was_heard = std::holds_alternative<wire::Goodbye>(*message);
    const auto* challenge = std::get_if<wire::Challenge>(&*message);
    if (challenge == nullptr) return {};
    if (const std::optional<std::string> objection = wire::objection_to(*challenge, state_->token)) refuse(*objection);
    nonces.tracker = challenge->nonce;
    return wire::encode(wire::Exited{nonces.callers_proof(state_->token), std::string(task_id), shortened(how, 1024)});
  });
  if (!was_heard)
    throw Error(ErrorCode::tracker_lost, fmt::format("the tracker at {} hung up without an answer", where));
}

}  // namespace rallypoint
