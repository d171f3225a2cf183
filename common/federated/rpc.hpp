#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/time.hpp"

/// What the federated plug-in does for the library: it carries unary calls over gRPC, and decides nothing. It uses no
/// symbol of the library, and reports bad certificates by throwing std::invalid_argument.
namespace rallypoint::detail::rpc {

/// The first four are XGBoost's service, and the rest are ours.
enum class Method { allgather, allgather_v, allreduce, broadcast, join, heartbeat, print, fail, leave };

constexpr bool is_collective(Method method) { return method <= Method::broadcast; }

/// The fields of all the requests in federated.proto and membership.proto.
struct Message {
  Method method = Method::allgather;
  std::uint64_t sequence = 0;
  int rank = 0;
  int data_type = 0;
  int operation = 0;
  int root = 0;
  std::string payload{};
  /// JSON, which stock XGBoost clients do not send.
  std::string details{};
  /// If not, only the method is known: the request broke off, or was malformed or too long.
  bool is_readable = true;
};

struct Answer {
  enum class Status {
    ok,
    /// The server refused the call, or the job has failed.
    failed,
    /// The server has no such method.
    unknown_method,
    /// No connection could be made, or it broke.
    unreachable,
  };

  Status status = Status::ok;
  /// Shared, so that a result is held once however many parties receive it. Null stands for empty.
  std::shared_ptr<const std::string> payload{};
  /// Why, unless the status is `ok`: for people, and as JSON.
  std::string reason{};
  std::string details{};
};

/// A PEM file, and the setting that named it.
struct PemFile {
  std::string setting{};
  std::string path{};
};

struct TlsFiles {
  PemFile certificate{};
  PemFile key{};
  /// What the other side's certificate must chain to.
  PemFile trusted{};
};

struct Options {
  /// Unset for plaintext.
  std::optional<TlsFiles> tls{};
  std::size_t max_message_bytes = 0;
  /// Whether a client follows `https_proxy` and the like.
  bool may_use_proxy = true;
};

/// Destroying it cancels the call.
class PendingCall {
 public:
  virtual ~PendingCall() = default;
  /// Gives the answer once.
  virtual std::optional<Answer> wait(Duration limit) = 0;
};

/// One connection, made by the first call. Safe from any thread.
class Client {
 public:
  virtual ~Client() = default;
  virtual std::unique_ptr<PendingCall> start(Message message) = 0;
};

struct Origin {
  /// As gRPC writes it: `ipv4:address:port` or `ipv6:%5Baddress%5D:port`.
  std::string peer{};
  /// The common name and the alternative names in its certificate.
  std::vector<std::string> names{};
};

/// Must be called exactly once, from any thread, before the server is destroyed.
using Respond = std::function<void(const Answer&)>;

struct ServerOptions : Options {
  int calls_per_connection = 0;
  /// Each connection gets an HTTP/2 ping this often, which even an idle client answers.
  Duration ping_period{};
  // Each call gets both, on the server's threads: when its request begins to arrive, and when that has ended.
  std::function<void(const Origin&)> on_begin{};
  std::function<void(const Origin&, Message, Respond)> on_call{};
  int threads = 1;
};

/// Listens on nothing: the library accepts the connections, and hands them over.
class Server {
 public:
  /// Gives answers that are under way a moment to go out.
  virtual ~Server() = default;
  /// Takes ownership of a connected, non-blocking socket.
  virtual void adopt(int socket) = 0;
};

struct Plugin {
  std::unique_ptr<Client> (*dial)(const std::string& address, const Options& options);
  std::unique_ptr<Server> (*serve)(const ServerOptions& options);
  /// Where gRPC's own messages go, instead of stderr.
  void (*set_log)(void (*log)(const char* text));
};

/// The plug-in's only symbol. Its file name holds the release, so both sides were compiled from this header.
inline constexpr const char* plugin_symbol = "rallypoint_federated_plugin";

}  // namespace rallypoint::detail::rpc
