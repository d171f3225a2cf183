#pragma once

#include <cstddef>
#include <string_view>

#include "common/base/limits.hpp"

namespace rallypoint::detail {

/// What the status pages need of a request's head. The views point into the text that was parsed.
struct HttpRequest {
  enum class Outcome { complete, incomplete, malformed, too_long };
  static constexpr std::size_t most_bytes = limits::handshake_frame_bytes;

  Outcome outcome = Outcome::incomplete;
  std::string_view method{};
  std::string_view path{};
  /// From `?key=`.
  std::string_view query_key{};
  /// From `Authorization: Bearer`.
  std::string_view bearer_key{};
};

/// Reads the request line and headers at the start of `received`.
HttpRequest parse_http_request(std::string_view received);

}  // namespace rallypoint::detail
