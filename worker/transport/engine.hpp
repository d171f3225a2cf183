#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/byte_units.hpp"
#include "common/base/descriptor.hpp"
#include "common/base/failure.hpp"
#include "common/base/logger.hpp"
#include "common/protocol/activity.hpp"
#include "common/topology/topology.hpp"
#include "worker/group/operation.hpp"

namespace rallypoint::detail {

/// Called on the caller's thread once per `wait_slice` while a call lasts, moving or not, and soon after
/// `Engine::interrupt`. It ends the call by throwing. Deadlines are its business, so a short call reads no clock.
using ProgressCheck = std::function<void()>;

/// What an engine throws when a peer lets it down. It is an observation: the backend decides who is to blame.
struct PeerFault : std::exception {
  enum class Kind {
    /// The link closed or failed, as `detail` says.
    broken,
    /// The peer is in a different call, or has heard claims that conflict with those that we have heard.
    disagreed,
    /// The peer passed on `cause`.
    passed_on,
  };

  PeerFault(Kind kind, int peer, std::string detail = {}, std::optional<Failure> cause = {})
      : kind(kind), peer(peer), detail(std::move(detail)), cause(std::move(cause)) {}

  Kind kind;
  int peer;
  std::string detail;
  std::optional<Failure> cause;
};

/// The data plane of one rank in one group, which counts ranks as that group does. After any exception it is only fit
/// for `close`.
class Engine {
 public:
  virtual ~Engine() = default;

  /// A collective, before all others: finds the ranks that it can share memory with.
  virtual void start() {}
  /// Returns only when every rank is known to have entered a call with the same `signature(operation.call)`, and
  /// with claims that agree.
  virtual void perform(const Operation& operation) = 0;
  /// How much of a list is best packed for one `perform`. All ranks give the same.
  [[nodiscard]] virtual std::size_t packing_bytes() const { return mebibyte; }
  /// Between calls: throws if a peer has closed its link without a goodbye.
  virtual void check_links() {}
  /// Tells the peers, as far as that needs no waiting, that we left cleanly or why we failed, and closes the links.
  virtual void close(const std::optional<Failure>& /*cause*/) noexcept {}

  // These are safe from any thread, but not during or after `close`.
  virtual void interrupt() noexcept {}
  /// Adds to the bytes and the time spent waiting.
  virtual void add_traffic(Activity& /*activity*/) const {}
  /// In the order in which they were made.
  [[nodiscard]] virtual std::vector<LinkTraffic> links() const { return {}; }
};

/// A connected, authenticated, non-blocking socket with TCP_NODELAY.
struct PeerSocket {
  int rank = 0;
  Descriptor socket{};
};

/// Waits for new links to these ranks, each of which asks for one too.
using MakeLinks = std::function<std::vector<PeerSocket>(std::span<const int> ranks)>;

/// Asks for the streams of the link to `rank` that are numbered from `first` to before `end`; that rank asks for them
/// too. It never waits, and gives nothing until all of them have been made.
using TakeStreams = std::function<std::vector<Descriptor>(int rank, int first, int end)>;

/// Where links between hosts get their streams: the further connections over which they stripe long messages.
struct StreamSupply {
  /// The setting `streams`, unless that is automatic.
  std::optional<int> count{};
  /// How many the setting `host` lists.
  int interfaces = 1;
  TakeStreams take{};
};

/// `sockets` has one entry for each of `Topology::peers`.
std::unique_ptr<Engine> make_socket_engine(const Placement& placement, std::vector<PeerSocket> sockets,
                                           MakeLinks make_links, const StreamSupply& streams,
                                           ProgressCheck check_progress, Logger log);

/// For a group of one.
std::unique_ptr<Engine> make_solo_engine();

/// What the threads of one in-memory group share.
struct InMemoryTransport;
std::shared_ptr<InMemoryTransport> make_in_memory_transport(int world_size);
std::unique_ptr<Engine> make_in_memory_engine(std::shared_ptr<InMemoryTransport> group, int rank,
                                              ProgressCheck check_progress);

}  // namespace rallypoint::detail
