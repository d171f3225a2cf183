#include "fuzz.hpp"
#include "tracker/status/http_request.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using rallypoint::detail::HttpRequest;
  using enum HttpRequest::Outcome;
  const std::string_view received = fuzz::as_text(data, size);
  const HttpRequest request = rallypoint::detail::parse_http_request(received);

  fuzz::require(request.outcome != incomplete || size < HttpRequest::most_bytes, "nobody is buffered past the limit");
  if (request.outcome == complete) fuzz::require(request.path.starts_with('/'), "a path starts at the root");
  for (const std::string_view part : {request.method, request.path, request.query_key, request.bearer_key}) {
    fuzz::require(received.find(part) != std::string_view::npos, "each part is from the request");
    fuzz::require(part.find('\n') == std::string_view::npos, "no part spans lines");
  }

  const HttpRequest early = rallypoint::detail::parse_http_request(received.substr(0, size / 2));
  fuzz::require(early.outcome == incomplete || (early.outcome == request.outcome && early.path == request.path),
                "the answer does not depend on how the bytes arrive");
  return 0;
}
