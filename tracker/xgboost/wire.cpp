#include "tracker/xgboost/wire.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <stdexcept>

#include "common/base/limits.hpp"
#include "common/protocol/json_fields.hpp"

namespace rallypoint::detail::xgboost {
namespace {

using json_fields::Json;
using json_fields::parse_shallow;

void require(bool condition, const char* otherwise) {
  if (!condition) throw std::invalid_argument(otherwise);
}

struct Frame {
  std::string_view text;
  bool is_cut;
};

/// Removes the frame that starts `bytes`, if it is there. XGBoost's lengths are in host byte order. Only a frame that
/// begins with `long_start` may be longer than `limit`, and is cut there.
std::optional<Frame> take_frame(std::string_view& bytes, std::size_t limit, std::string_view long_start = {}) {
  std::uint32_t length = 0;
  if (bytes.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, bytes.data(), sizeof length);
  const std::size_t wanted = std::min<std::size_t>(length, limit);
  const std::string_view text = bytes.substr(sizeof length, wanted);
  require(length <= limit || (!long_start.empty() && long_start.starts_with(text.substr(0, long_start.size()))),
          "a frame is too long");
  if (text.size() < wanted) return std::nullopt;
  bytes.remove_prefix(sizeof length + wanted);
  return Frame{text, length > limit};
}

/// Undoes the escapes that text usually has, and keeps any other as it stands.
std::string unescaped(std::string_view text) {
  constexpr std::string_view letters = R"(ntr"\)";
  constexpr std::string_view meanings = "\n\t\r\"\\";
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool is_escape = text[i] == '\\' && i + 1 < text.size() && letters.find(text[i + 1]) != std::string::npos;
    result += is_escape ? meanings[letters.find(text[++i])] : text[i];
  }
  return result;
}

/// A message is not always JSON: XGBoost leaves a backslash before `u` unescaped, and passes any byte on.
Json parse_command(const Frame& frame) {
  constexpr std::string_view opening = R"("msg":")";
  constexpr std::string_view closing = R"("})";
  const std::size_t start = frame.text.find(opening);
  if (start == std::string_view::npos || Json::accept(frame.text)) return parse_shallow(frame.text);
  std::string_view message = frame.text.substr(start + opening.size());
  if (!frame.is_cut) {
    require(message.ends_with(closing), "a message has no end");
    message.remove_suffix(closing.size());
  }
  Json command = parse_shallow(std::string(frame.text.substr(0, start + opening.size())).append(closing));
  command["msg"] = unescaped(message) + (frame.is_cut ? "..." : "");
  return command;
}

int integer_at(const Json& frame, const char* key) { return json_fields::read_integer<int>(frame.at(key)); }

int port_at(const Json& frame, const char* key) {
  const int port = json_fields::read_integer<std::uint16_t>(frame.at(key));
  require(port != 0, "a port is 0");
  return port;
}

std::string to_frame(const Json& json) {
  const std::string text = json.dump();
  const auto length = static_cast<std::uint32_t>(text.size());
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

}  // namespace

std::optional<WorkerRequest> parse_request(std::string_view received) {
  require(greeting.starts_with(received.substr(0, greeting.size())), "not XGBoost's greeting");
  if (received.size() < greeting.size()) return std::nullopt;
  received.remove_prefix(greeting.size());
  const auto sender_frame = take_frame(received, limits::handshake_frame_bytes);
  if (!sender_frame) return std::nullopt;
  const auto command_frame = take_frame(received, limits::message_bytes, R"({"cmd":)");
  if (!command_frame) return std::nullopt;

  const Json sender = parse_shallow(sender_frame->text);
  const Json command = parse_command(*command_frame);
  WorkerRequest request{.command = static_cast<Command>(integer_at(command, "cmd")),
                        .rank = integer_at(sender, "rank"),
                        .task_id = sender.at("task_id").get<std::string>(),
                        .world_size = integer_at(sender, "world_size"),
                        .message = command.value("msg", ""),
                        .is_cut = command_frame->is_cut};
  require(request.command >= Command::start && request.command <= Command::print, "an unknown command");
  require(request.task_id.size() <= limits::task_id_bytes, "the task id is too long");
  if (request.command == Command::start) {
    require(request.world_size == -1, "a start from a worker that has started");
    request.port = port_at(command, "port");
    request.error_port = port_at(command, "error_port");
  }
  return request;
}

std::string world_size_frame(int world_size) { return to_frame({{"world_size", world_size}}); }

std::string next_worker_frame(const Address& address, int rank) {
  return to_frame({{"host", address.host}, {"port", address.port}, {"rank", rank}});
}

}  // namespace rallypoint::detail::xgboost
