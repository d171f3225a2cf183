#pragma once

#include <rallypoint/error.hpp>
#include <rallypoint/types.hpp>

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace rallypoint {
namespace detail {
class RequestState;
}  // namespace detail

inline namespace RP_RELEASE_NAMESPACE {

/// A call that has been started, and that goes on without its caller. Its buffers are the library's until it has ended,
/// in success or in failure. Any threads may use it at once.
class RP_API Request {
 public:
  /// One that has succeeded.
  Request() noexcept;
  explicit Request(std::shared_ptr<detail::RequestState> state) noexcept;
  Request(Request&&) noexcept;
  Request& operator=(Request&&) noexcept;
  /// Waits for the end. While an exception unwinds, it first aborts the job, unless the request has ended.
  ~Request();

  /// Throws the call's error, each time.
  void wait() const;
  /// False if it is still going after `limit`. Zero polls.
  bool wait(Seconds limit) const;
  /// Whether it has ended, in either way. It never waits.
  bool done() const;

  /// Runs `callback` once it has ended, on a thread of the library's, where it may start calls and wait for them. It
  /// takes nothing, or a `std::exception_ptr` that is null after success. An exception from it aborts the job.
  /// Without `may_call` it promises to start none, so that `leave` can tell at once that a receive will never end.
  template <class Callback>
  void on_done(Callback callback, bool may_call = true) const {
    if constexpr (std::is_invocable_v<Callback&, std::exception_ptr>) {
      add_callback(std::move(callback), may_call);
    } else {
      add_callback([callback = std::move(callback)](const std::exception_ptr&) mutable { callback(); }, may_call);
    }
  }

  // Each of these waits, and gives a part of what the blocking call would have.

  /// The sender's rank, for a receive.
  int source() const;
  /// Each rank's bytes, for a call whose name ends in v.
  const std::vector<std::size_t>& sizes() const;
  /// The message, for `recv_bytes`.
  Bytes& bytes() const;

 private:
  void add_callback(std::function<void(std::exception_ptr)> callback, bool may_call) const;
  detail::RequestState& ended() const;

  std::shared_ptr<detail::RequestState> state_;
};

}  // namespace RP_RELEASE_NAMESPACE
}  // namespace rallypoint
