#include "worker/backend/federated_dial_problems.hpp"

#include <doctest/doctest.h>

namespace rallypoint::detail::federated {
namespace {

std::string problem_in(const char* reason) {
  return lasting_problem({}, {.status = rpc::Answer::Status::unreachable, .reason = reason}, true).value_or("");
}

TEST_CASE("a failed handshake is explained alike in OpenSSL's words and in BoringSSL's") {
  for (const char* reason : {"Ssl handshake failed: SSL routines::certificate verify failed",
                             "Ssl handshake failed: SSL routines:OPENSSL_internal:CERTIFICATE_VERIFY_FAILED"}) {
    CHECK(problem_in(reason).starts_with("has a certificate that has expired"));
  }
  for (const char* reason : {"SSL routines::wrong version number", "OPENSSL_internal:WRONG_VERSION_NUMBER"}) {
    CHECK(problem_in(reason).starts_with("does not speak TLS"));
  }
  CHECK(hung_up({.reason = "OPENSSL_internal:TLSV1_ALERT_UNKNOWN_CA"}));
  CHECK_FALSE(hung_up({.reason = "Connection refused"}));
}

TEST_CASE("only loopback is exempt from proxies") {
  for (const char* host : {"127.0.0.1", "127.8.9.10", "::1", "localhost"})
    CHECK(is_local_server({.server = {host, 1}}));
  for (const char* host : {"10.0.0.1", "127.example.org", "fd00::1"})
    CHECK_FALSE(is_local_server({.server = {host, 1}}));
}

}  // namespace
}  // namespace rallypoint::detail::federated
