#include "tracker/status/pages.hpp"

#include <fmt/format.h>

#include "common/base/secrets.hpp"
#include "tracker/status/http_request.hpp"
#include "tracker/status/page_html.hpp"

namespace rallypoint::detail {
namespace {

struct HttpResponse {
  std::string_view status = "200 OK";
  std::string body{};
  std::string_view type = "text/plain; charset=utf-8";
  std::string_view extra_header{};
};

// The page's address holds the key, so nothing may cache it or pass it on, and the page may talk only to us.
constexpr std::string_view fixed_headers =
    "Cache-Control: no-store\r\n"
    "Referrer-Policy: no-referrer\r\n"
    "X-Content-Type-Options: nosniff\r\n"
    "Content-Security-Policy: default-src 'none'; connect-src 'self'; img-src data:; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'\r\n"
    "Connection: close\r\n";

bool has_key(const HttpRequest& request, std::string_view key) {
  return key.empty() || same_secret(request.query_key, key) || same_secret(request.bearer_key, key);
}

HttpResponse route(const HttpRequest& request, std::string_view key, const std::function<JobStatus()>& status) {
  if (request.outcome == HttpRequest::Outcome::malformed) return {"400 Bad Request", "This is not HTTP/1.1.\n"};
  if (request.outcome == HttpRequest::Outcome::too_long) {
    return {"431 Request Header Fields Too Large",
            fmt::format("A request may have at most {} bytes.\n", HttpRequest::most_bytes)};
  }
  if (request.method != "GET" && request.method != "HEAD") {
    return {.status = "405 Method Not Allowed",
            .body = "These pages are read-only.\n",
            .extra_header = "Allow: GET, HEAD\r\n"};
  }
  if (request.path == "/healthz") return {.body = "ok\n"};
  const bool wants_json = request.path == "/status" || request.path == "/stacks";
  if (request.path != "/" && !wants_json && request.path != "/metrics") {
    return {"404 Not Found", "A Rallypoint tracker serves /, /status, /stacks, /metrics and /healthz.\n"};
  }
  if (!has_key(request, key)) {
    return {.status = "401 Unauthorized",
            .body =
                "This page needs the job's viewing key, as ?key=KEY or as a bearer token. It is not the job's "
                "token: the tracker logs the page's address with the key when it starts.\n",
            .extra_header = "WWW-Authenticate: Bearer\r\n"};
  }
  if (wants_json) return {.body = to_json_text(status()), .type = "application/json"};
  if (request.path == "/metrics") {
    return {.body = to_metrics_text(status()), .type = "text/plain; version=0.0.4; charset=utf-8"};
  }
  return {.body = std::string(page_html), .type = "text/html; charset=utf-8"};
}

}  // namespace

std::string status_page_url(const Address& address, std::string_view key) {
  return fmt::format("http://{}/{}{}", to_string(address), key.empty() ? "" : "?key=", key);
}

bool asks_for_stacks(std::string_view received, std::string_view key) {
  const HttpRequest request = parse_http_request(received);
  return request.outcome == HttpRequest::Outcome::complete && request.method == "GET" && request.path == "/stacks" &&
         has_key(request, key);
}

std::optional<std::string> answer_http(std::string_view received, std::string_view key,
                                       const std::function<JobStatus()>& status) {
  const HttpRequest request = parse_http_request(received);
  if (request.outcome == HttpRequest::Outcome::incomplete) return std::nullopt;
  const HttpResponse response = route(request, key, status);
  return fmt::format("HTTP/1.1 {}\r\nContent-Type: {}\r\nContent-Length: {}\r\n{}{}\r\n{}", response.status,
                     response.type, response.body.size(), fixed_headers, response.extra_header,
                     request.method == "HEAD" ? std::string_view() : response.body);
}

}  // namespace rallypoint::detail
