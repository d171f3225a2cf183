#include "tracker/xgboost/wire.hpp"

#include <cstring>
#include <stdexcept>

#include "common/base/limits.hpp"
#include "common/protocol/json_fields.hpp"

namespace rallypoint::xgboost {
namespace {

using json_fields::Json;

void require(bool condition, const char* otherwise) {
  if (!condition) throw std::invalid_argument(otherwise);
}

/// Removes the frame that starts `bytes`, if all of it is there. XGBoost's lengths are in host byte order.
std::optional<std::string_view> take_frame(std::string_view& bytes, std::size_t limit) {
  std::uint32_t length = 0;
  if (bytes.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, bytes.data(), sizeof length);
  require(length <= limit, "a frame is too long");
  if (bytes.size() < sizeof length + length) return std::nullopt;
  const std::string_view frame = bytes.substr(sizeof length, length);
  bytes.remove_prefix(sizeof length + length);
  return frame;
}

Json parse_frame(std::string_view frame) {
  return Json::parse(frame, [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    require(depth <= limits::json_nesting, "a frame is nested too deeply");
    return true;
  });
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

std::optional<Request> parse_request(std::string_view received) {
  require(greeting.starts_with(received.substr(0, greeting.size())), "not XGBoost's greeting");
  if (received.size() < greeting.size()) return std::nullopt;
  received.remove_prefix(greeting.size());
  const auto sender_frame = take_frame(received, limits::handshake_frame_bytes);
  if (!sender_frame) return std::nullopt;
  const auto command_frame = take_frame(received, limits::message_bytes);
  if (!command_frame) return std::nullopt;

  const Json sender = parse_frame(*sender_frame);
  const Json command = parse_frame(*command_frame);
  Request request{.command = static_cast<Command>(integer_at(command, "cmd")),
                  .rank = integer_at(sender, "rank"),
                  .task_id = sender.at("task_id").get<std::string>(),
                  .world_size = integer_at(sender, "world_size"),
                  .message = command.value("msg", "")};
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

}  // namespace rallypoint::xgboost
