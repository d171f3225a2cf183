#include "worker/backend/federated_dial_problems.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "common/base/text.hpp"
#include "common/net/socket.hpp"
#include "common/settings/setting.hpp"

namespace rallypoint::detail::federated {
namespace {

/// OpenSSL writes "wrong version number" where BoringSSL, which gRPC bundles, writes "WRONG_VERSION_NUMBER".
bool mentions(const rpc::Answer& answer, std::string_view words) {
  std::string reason = upper_case(answer.reason);
  std::ranges::replace(reason, '_', ' ');
  return reason.find(upper_case(words)) != std::string::npos;
}

}  // namespace

bool hung_up(const rpc::Answer& answer) {
  return std::ranges::any_of(std::array{"Socket closed", "reset by peer", "Broken pipe", "handshake", "alert"},
                             [&](const char* words) { return mentions(answer, words); });
}

std::optional<std::string> lasting_problem(const FederatedConfig& config, const rpc::Answer& answer,
                                           bool keeps_hanging_up) {
  if (answer.status == rpc::Answer::Status::unknown_method) {
    return "has no service for joining, as XGBoost's own has none; start `rallypoint tracker --protocol federated`";
  }
  if (mentions(answer, "certificate verify failed")) {
    return fmt::format(
        "has a certificate that has expired, or that federated_server_cert_path {} does not vouch for; give the "
        "certificate of the authority that signed the server's",
        in_quotes(config.server_cert_path));
  }
  if (mentions(answer, "is not in peer certificate")) {
    return fmt::format(
        "has a certificate that was not issued for {}; dial a name that is in it, or add this one to the "
        "subjectAltName of the server's server_cert_path",
        in_quotes(config.server.host));
  }
  if (mentions(answer, "wrong version number")) {
    return "does not speak TLS; give it certificates, or if both sides mean to do without, set federated_plaintext";
  }
  if (!keeps_hanging_up) return {};
  const std::string or_proxy = "; to wait for a server behind a proxy, set retry" + proxy_advice(config);
  if (config.plaintext) {
    return "hangs up on a plaintext connection; if it uses TLS, give this party its certificates" + or_proxy;
  }
  return fmt::format(
      "hangs up during the TLS handshake; check that it uses TLS, and that its client_cert_path vouches for "
      "federated_client_cert_path {}{}",
      in_quotes(config.client_cert_path), or_proxy);
}

bool is_local_server(const FederatedConfig& config) {
  return upper_case(config.server.host) == "LOCALHOST" || is_loopback(numeric_host(config.server.host).value_or(""));
}

std::string proxy_advice(const FederatedConfig& config) {
  if (is_local_server(config)) return {};
  // In gRPC's order. The value stays out of the message, since it may hold a password.
  for (const char* variable : {"grpc_proxy", "https_proxy", "http_proxy"}) {
    if (environment_text(variable).empty()) continue;
    return fmt::format("; {} is set, so gRPC goes through that proxy unless {} lists {}", variable,
                       environment_text("no_grpc_proxy").empty() ? "no_proxy" : "no_grpc_proxy",
                       in_quotes(config.server.host));
  }
  return {};
}

}  // namespace rallypoint::detail::federated
