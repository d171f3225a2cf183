#include "common/protocol/frames.hpp"

#include <fmt/format.h>

#include <utility>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "common/protocol/json_fields.hpp"

namespace rallypoint::detail::wire {
namespace {

using json_fields::Json;

constexpr std::size_t prefix_size = 4;

[[noreturn]] void reject_frame(const std::string& why) { throw Error(ErrorCode::invalid_argument, "a frame " + why); }

/// Judged on the text, so that nothing is built for a frame that fails.
bool is_too_deep(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t index = 0; index < text.size() && depth <= limits::json_nesting; ++index) {
    const char character = text[index];
    if (character == '\\') ++index;
    if (character == '"') in_string = !in_string;
    if (in_string) continue;
    if (character == '{' || character == '[') ++depth;
    if (character == '}' || character == ']') --depth;
  }
  return depth > limits::json_nesting;
}

template <std::size_t index = 1>
Message read_as(const std::string& type, const Json& json) {
  if constexpr (index == std::variant_size_v<Message>) {
    return Unknown{type};
  } else {
    using Alternative = std::variant_alternative_t<index, Message>;
    if (type != Alternative::type) return read_as<index + 1>(type, json);
    Alternative message;
    json_fields::read(json, message);
    return message;
  }
}

Message decode(std::string_view text) {
  if (is_too_deep(text)) reject_frame(fmt::format("is nested more than {} deep", limits::json_nesting));
  try {
    const Json json = Json::parse(text);
    return read_as(json.at("type").get_ref<const std::string&>(), json);
  } catch (const std::exception& error) {
    reject_frame("is malformed: " + printable(shortened(error.what(), 120)));
  }
}

std::size_t length_in(std::string_view frame) {
  std::size_t length = 0;
  for (const char byte : frame.substr(0, prefix_size)) length = length << 8U | static_cast<unsigned char>(byte);
  return length;
}

}  // namespace

std::string encode(const Message& message) {
  const Json json = std::visit(
      [](const auto& alternative) {
        Json object = json_fields::write(alternative);
        object["type"] = alternative.type;
        return object;
      },
      message);
  const std::string text = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  std::string frame;
  for (const unsigned shift : {24U, 16U, 8U, 0U}) frame += static_cast<char>(text.size() >> shift);
  return frame + text;
}

std::size_t FrameReader::bytes_missing() const {
  return prefix_size + (partial_.size() < prefix_size ? 0 : length_in(partial_)) - partial_.size();
}

std::optional<Message> FrameReader::take(std::string_view& input, std::size_t limit) {
  const auto fill_to = [&](std::size_t size) {
    const std::string_view piece = input.substr(0, size - std::min(size, partial_.size()));
    partial_ += piece;
    input.remove_prefix(piece.size());
    return partial_.size() >= size;
  };
  if (!fill_to(prefix_size)) return {};
  const std::size_t length = length_in(partial_);
  if (length > limit) reject_frame(fmt::format("of {} bytes is over the limit of {}", length, limit));
  if (!fill_to(prefix_size + length)) return {};
  const std::string frame = std::exchange(partial_, {});
  return decode(std::string_view(frame).substr(prefix_size));
}

}  // namespace rallypoint::detail::wire
