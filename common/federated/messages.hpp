#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/failure.hpp"
#include "common/base/time.hpp"
#include "common/protocol/call.hpp"

/// What a party and the server tell each other beside the data. docs/federated.md states the limits.
namespace rallypoint::detail::federated {

inline constexpr int protocol_version = 2;

/// Generous, because a stock XGBoost client sends a whole buffer as one message.
inline constexpr std::size_t max_payload_bytes = 256U << 20U;
inline constexpr std::size_t max_message_bytes = max_payload_bytes + (64U << 10U);
/// The most that one of our parties sends or receives in a round.
inline constexpr std::size_t piece_bytes = 1U << 20U;
inline constexpr std::uint64_t max_rounds_in_flight = 4;

/// The details of a request. Each method uses its own fields.
struct RequestDetails {
  // Join
  int version = 0;
  int world_size = 0;
  std::string host{};
  int pid = 0;
  std::string release{};
  /// Heartbeat: whether the party knows that the group has formed.
  bool formed = false;
  /// A collective: the call that this round is a piece of.
  std::optional<Call> call{};
  /// Print
  std::string text{};
  /// Fail: a cause, or the limit that the party's call or join has run into, for the server to explain.
  std::optional<Failure> failure{};
  std::optional<Duration> waited{};

  RP_FIELDS(version, world_size, host, pid, release, formed, call, text, failure, waited)
};

/// The answer to Join and Heartbeat, and the details of a failed call.
struct ServerReply {
  bool formed = false;
  Duration heartbeat_timeout = forever;
  std::optional<Failure> failure{};

  RP_FIELDS(formed, heartbeat_timeout, failure)
};

std::string to_text(const RequestDetails& details);
std::string to_text(const ServerReply& reply);
// These give nothing for text that is malformed, too deep or too long.
std::optional<RequestDetails> parse_request_details(std::string_view text);
std::optional<ServerReply> parse_server_reply(std::string_view text);

}  // namespace rallypoint::detail::federated
