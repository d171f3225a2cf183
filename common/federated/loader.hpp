#pragma once

#include <memory>
#include <string>

#include "common/base/logger.hpp"
#include "common/federated/rpc.hpp"

namespace rallypoint::detail::federated {

/// Whether the plug-in's file is there. This does not load it.
bool has_plugin();

// These load the plug-in when first used. They throw `unsupported`, saying how to get it, if it is missing, and
// `invalid_argument` for a bad certificate or key.
std::unique_ptr<rpc::Client> dial(const std::string& address, const rpc::Options& options, Logger log);
std::unique_ptr<rpc::Server> serve(const rpc::ServerOptions& options, Logger log);

}  // namespace rallypoint::detail::federated
