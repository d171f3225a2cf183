#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "common/protocol/messages.hpp"

/// A frame is a 32-bit big-endian length, then that many bytes of one JSON object with a "type".
namespace rallypoint::detail::wire {

/// How XGBoost's workers and trackers begin, which no frame does.
inline constexpr std::string_view xgboost_greeting = "\x99\xff";

std::string encode(const Message& message);

/// Cuts a byte stream into messages.
class FrameReader {
 public:
  /// Takes one message, or all there is of one, off the front of `input`. Throws `invalid_argument` for a frame that
  /// is malformed, too deep, or longer than `limit`; the length is judged before any of the frame is stored.
  std::optional<Message> take(std::string_view& input, std::size_t limit);
  /// How much can be read without reading beyond the frame that is coming in.
  [[nodiscard]] std::size_t bytes_missing() const;

 private:
  std::string partial_;
};

}  // namespace rallypoint::detail::wire
