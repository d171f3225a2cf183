#include "worker/transport/cause_codec.hpp"

#include <exception>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "common/protocol/json_fields.hpp"

namespace rallypoint::detail {

std::string encode_cause(Failure cause) {
  // JSON may need six bytes for one.
  cause.message = shortened(cause.message, most_cause_bytes / 8);
  cause.task_id = shortened(cause.task_id, limits::task_id_bytes);
  cause.host = shortened(cause.host, limits::task_id_bytes);
  return json_fields::write(cause).dump(-1, ' ', false, json_fields::Json::error_handler_t::replace);
}

std::optional<Failure> decode_cause(std::string_view text) {
  try {
    Failure cause;
    json_fields::read(json_fields::Json::parse(text), cause);
    return cause;
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace rallypoint::detail
