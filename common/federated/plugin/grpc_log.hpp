#pragma once

namespace rallypoint::detail::rpc {

/// Sends gRPC's own messages to `log` instead of stderr, where any stranger who connects could make them appear.
void divert_grpc_log(void (*log)(const char* text));

}  // namespace rallypoint::detail::rpc
