#include "common/federated/messages.hpp"

#include "common/base/limits.hpp"
#include "common/protocol/json_fields.hpp"

namespace rallypoint::detail::federated {
namespace {

using json_fields::Json;

template <class Record>
std::string write_record(const Record& record) {
  return json_fields::write(record).dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <class Record>
std::optional<Record> read_record(std::string_view text) try {
  if (text.size() > limits::frame_bytes) return {};
  Record record;
  json_fields::read(json_fields::parse_shallow(text), record);
  return record;
} catch (const std::exception&) {
  return {};
}

}  // namespace

std::string to_text(const RequestDetails& details) { return write_record(details); }
std::string to_text(const ServerReply& reply) { return write_record(reply); }
std::optional<RequestDetails> parse_request_details(std::string_view text) { return read_record<RequestDetails>(text); }
std::optional<ServerReply> parse_server_reply(std::string_view text) { return read_record<ServerReply>(text); }

}  // namespace rallypoint::detail::federated
