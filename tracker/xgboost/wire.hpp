#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/base/address.hpp"

/// The tracker protocol of XGBoost 2.1 and later. Each command has a connection of its own, on which the worker sends
/// a greeting, a frame that says who it is, and a frame with the command. A frame is a length and that much JSON.
namespace rallypoint::detail::xgboost {

/// Both sides send this first.
inline constexpr std::string_view greeting{"\x99\xff\0\0", 4};

// A worker reads one of these from its error port. The first lets its listening thread go; the second ends its process.
inline constexpr std::string_view release_signal{"\0\0\0\0", 4};
inline constexpr std::string_view exit_signal{"\1\0\0\0", 4};

enum class Command { start = 1, shutdown = 2, error = 3, print = 4 };

struct WorkerRequest {
  Command command = Command::start;
  int rank = 0;
  std::string task_id{};
  /// -1 before a start.
  int world_size = -1;
  /// Of a start: where its peers connect, and where the tracker may.
  int port = 0;
  int error_port = 0;
  /// Of an error or a print.
  std::string message{};
  /// The rest of the message is still to come, and is not wanted.
  bool is_cut = false;
};

/// The request in all that a connection has received, or nothing if more must come. Throws a std::exception as soon as
/// the bytes cannot be a request, or announce a frame that is too long.
std::optional<WorkerRequest> parse_request(std::string_view received);

/// The immediate answer to a start.
std::string world_size_frame(int world_size);
/// The answer once all have arrived. A worker learns its own rank from that of the next worker on the ring.
std::string next_worker_frame(const Address& address, int rank);

}  // namespace rallypoint::detail::xgboost
