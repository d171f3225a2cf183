#include "tracker/status/http_request.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

/// Removes everything up to the first `separator`, or else all of `text`, and returns it without the separator.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + 1));
  return taken;
}

bool is_word(std::string_view text, std::string_view lower_case) {
  return std::ranges::equal(text, lower_case, {}, [](char one) { return one >= 'A' && one <= 'Z' ? one + 32 : one; });
}

bool read_request_line(std::string_view line, HttpRequest& request) {
  request.method = take_until(line, ' ');
  std::string_view target = take_until(line, ' ');
  request.path = take_until(target, '?');
  while (!target.empty()) {
    std::string_view parameter = take_until(target, '&');
    if (take_until(parameter, '=') == "key") request.query_key = parameter;
  }
  return request.path.starts_with('/') && (line == "HTTP/1.1" || line == "HTTP/1.0");
}

bool read_header(std::string_view line, HttpRequest& request) {
  if (line.find(':') == std::string_view::npos) return false;
  if (is_word(take_until(line, ':'), "authorization")) {
    line = trim(line);
    if (is_word(take_until(line, ' '), "bearer")) request.bearer_key = trim(line);
  }
  return true;
}

}  // namespace

HttpRequest parse_http_request(std::string_view received) {
  using enum HttpRequest::Outcome;
  HttpRequest request;
  std::string_view rest = received.substr(0, HttpRequest::most_bytes);
  for (bool first = true; rest.find('\n') != std::string_view::npos; first = false) {
    const std::string_view line = trim(take_until(rest, '\n'));
    if (!first && line.empty()) {
      request.outcome = complete;
      return request;
    }
    if (!(first ? read_request_line(line, request) : read_header(line, request))) return {.outcome = malformed};
  }
  return {.outcome = received.size() >= HttpRequest::most_bytes ? too_long : incomplete};
}

}  // namespace rallypoint::detail
