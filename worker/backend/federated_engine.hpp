#pragma once

#include <memory>

#include "worker/backend/federated_client.hpp"

namespace rallypoint::detail::federated {

/// Runs collectives as rounds at the server. Both must outlive it.
std::unique_ptr<Engine> make_engine(FederatedClient& client, Backend& backend);

}  // namespace rallypoint::detail::federated
