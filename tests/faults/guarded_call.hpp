#pragma once

#include <rallypoint/worker.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "checked_calls.hpp"

namespace puppet {

/// One end of a message, or both.
struct Route {
  int to = 0;
  int source = rallypoint::any_source;
  int tag = 0;
};

/// A message call, allreduce, alltoall or barrier whose result is checked. Its buffers are pages of its own, which
/// become inaccessible when it ends, so that the process crashes if the library touches them later.
class GuardedCall {
 public:
  /// `as_request` starts the call, and otherwise makes all of it.
  GuardedCall(rallypoint::Communicator& comm, const Call& call, const Route& route, bool as_request);
  GuardedCall(const GuardedCall&) = delete;
  GuardedCall& operator=(const GuardedCall&) = delete;

  /// Throws the call's error, or std::logic_error for a wrong result. Gives a message's sender.
  int wait();
  [[nodiscard]] bool is_done() const { return request_.done(); }

 private:
  class Pages {
   public:
    explicit Pages(std::size_t count);
    Pages(const Pages&) = delete;
    Pages& operator=(const Pages&) = delete;
    ~Pages() { forbid(); }

    /// The addresses stay taken, or other data might come to lie there.
    void forbid() noexcept;

    std::span<std::int32_t> values;
  };

  template <rallypoint::Mode mode>
  void make(rallypoint::Calls<mode> calls, const Call& call, const Route& route);
  void check() const;

  std::string kind_;
  int ranks_;
  std::size_t count_;
  Pages pages_;
  std::optional<int> source_;
  rallypoint::Request request_;
};

}  // namespace puppet
