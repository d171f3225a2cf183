#pragma once

#include <string>

#include "common/federated/rpc.hpp"

namespace rallypoint::detail::rpc {

/// The contents of the three files.
struct Credentials {
  std::string certificate;
  std::string key;
  std::string trusted;
};

/// Throws std::invalid_argument, naming the file, for what gRPC would report only as a failed handshake.
Credentials load_credentials(const TlsFiles& files);

}  // namespace rallypoint::detail::rpc
