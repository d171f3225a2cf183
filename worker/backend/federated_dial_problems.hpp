#pragma once

#include <optional>
#include <string>

#include "common/federated/rpc.hpp"
#include "worker/settings/worker_config.hpp"

/// Why a party cannot reach its server. gRPC tells the causes apart only in its text.
namespace rallypoint::detail::federated {

bool hung_up(const rpc::Answer& answer);

/// What is wrong with the server, where waiting cannot help.
std::optional<std::string> lasting_problem(const FederatedConfig& config, const rpc::Answer& answer,
                                           bool keeps_hanging_up);

/// Whether the host is this one's loopback, which no proxy can reach for us.
bool is_local_server(const FederatedConfig& config);

/// A clause to end an error with, if gRPC may have gone to a proxy; otherwise empty.
std::string proxy_advice(const FederatedConfig& config);

}  // namespace rallypoint::detail::federated
