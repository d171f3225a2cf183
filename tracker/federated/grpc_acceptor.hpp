#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "common/federated/rpc.hpp"
#include "common/net/acceptor.hpp"
#include "tracker/settings/tracker_config.hpp"

namespace rallypoint::detail::federated {

/// Accepts connections for gRPC, and keeps a duplicate of each socket. gRPC does not say when a connection closes or
/// falls silent, and of a stock XGBoost client that is between calls, nothing else can be known.
class GrpcAcceptor {
 public:
  /// What has changed since the last look.
  struct Changes {
    std::vector<Address> heard;
    /// Those whose bytes the kernel does not count, as gVisor does not.
    std::vector<Address> unobserved;
    std::vector<Address> closed;
  };

  GrpcAcceptor(EventLoop& loop, const TrackerConfig& config, rpc::Server& server);

  /// What parties dial.
  [[nodiscard]] const Address& address() const { return address_; }

  // These are safe from any thread.
  /// The closing of the connection that gRPC calls `peer` is not reported until the request has ended. Otherwise a
  /// stock client whose last request was turned down could seem to have finished.
  void begin_request(std::string_view peer);
  /// Gives the connection, unless it has closed.
  std::optional<Address> end_request(std::string_view peer);
  /// It holds a rank, so it no longer makes way for newcomers.
  void keep(const Address& connection);
  Changes look();

 private:
  struct Accepted {
    Address peer;
    Descriptor socket;
    bool is_kept = false;
    int requests_arriving = 0;
    std::uint64_t bytes_received = 0;
  };

  /// False if descriptors have run out.
  bool hand_over(Descriptor socket);
  bool make_room();
  void evict_oldest_pending(std::size_t if_at_least);

  rpc::Server& server_;
  std::vector<Descriptor> listeners_;
  Address address_;
  Acceptor acceptor_;
  std::mutex mutex_;
  /// Oldest first.
  std::vector<Accepted> accepted_;
};

}  // namespace rallypoint::detail::federated
