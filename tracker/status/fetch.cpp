#include "tracker/status/fetch.hpp"

#include <fmt/format.h>

#include "common/base/failure.hpp"
#include "common/base/text.hpp"
#include "common/net/blocking_request.hpp"

namespace rallypoint::detail {
namespace {

/// Room for the status of several hundred thousand workers.
constexpr std::size_t most_response_bytes = 256U << 20U;

std::string body_of(std::string_view response, const std::string& tracker) {
  const std::size_t end_of_head = response.find("\r\n\r\n");
  const std::string_view head = response.substr(0, end_of_head);
  const std::string_view first_line = head.substr(0, head.find('\r'));
  if (first_line.starts_with("HTTP/1.1 401 ")) {
    throw Error(ErrorCode::refused,
                fmt::format("the tracker at {} shows its status only with the job's viewing key; give "
                            "the address that it logged, or set RALLYPOINT_TOKEN to the job's token",
                            tracker));
  }
  const std::string_view body = end_of_head == std::string_view::npos ? "" : response.substr(end_of_head + 4);
  if (!first_line.starts_with("HTTP/1.1 200 ") || !body.starts_with(R"({"version":)")) {
    throw Error(ErrorCode::tracker_lost,
                fmt::format("{} gave no status, but {}; check that a Rallypoint tracker listens there", tracker,
                            response.empty() ? "hung up" : "answered " + in_quotes(shortened(first_line, 80))));
  }
  if (head.find(fmt::format("\r\nContent-Length: {}\r\n", body.size())) == std::string_view::npos) {
    throw Error(ErrorCode::tracker_lost, fmt::format("the tracker at {} broke off its answer; try again", tracker));
  }
  return std::string(body);
}

}  // namespace

std::string status_page_url(const Address& address, std::string_view key) {
  return fmt::format("http://{}/{}{}", to_string(address), key.empty() ? "" : "?key=", key);
}

std::string fetch_status(const Address& address, std::string_view key, Duration limit) {
  const std::string tracker = printable(to_string(address));
  const std::string request =
      fmt::format("GET /status HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {}\r\nConnection: close\r\n\r\n", tracker,
                  printable(key));
  std::string response;
  blocking_request(address, limit, request, [&](std::string_view input) {
    response += input;
    return response.size() <= most_response_bytes ? std::optional<std::string>("") : std::nullopt;
  });
  return body_of(response, tracker);
}

}  // namespace rallypoint::detail
