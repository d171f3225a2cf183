#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <type_traits>

#include "worker/api/c_arguments.hpp"

namespace rallypoint::detail::c {

/// A request, and the outputs that its caller is owed. The handle and the callbacks share it, since any may be last.
class PendingCall {
 public:
  explicit PendingCall(std::function<void(const Request&)> write_outputs) : write_outputs_(std::move(write_outputs)) {}

  /// For a request that has ended: throws its error, or writes its outputs. Only the first to learn of the end writes,
  /// because afterwards the caller may reuse that memory. The others wait for it.
  void deliver();

  Request request;

 private:
  std::mutex mutex_;
  /// Empty once it has run.
  std::function<void(const Request&)> write_outputs_;
  std::exception_ptr error_;
};

}  // namespace rallypoint::detail::c

struct rp_request {
  std::shared_ptr<rallypoint::detail::c::PendingCall> call;
};

namespace rallypoint::detail::c {

void expect_free_place(rp_request* const* place);

/// What the blocking call would have given.
template <class Result>
Result result_of(const Request& request) {
  if constexpr (std::is_same_v<Result, int>) {
    return request.source();
  } else if constexpr (std::is_same_v<Result, Received>) {
    return {std::move(request.bytes()), request.source()};
  } else {
    return request.sizes();
  }
}

/// Makes a call in the form that `given` asks for. `start(calls, options)` makes it in either, and `write` takes its
/// result, if it has one. A request outlives the C function, so `write` must hold no reference.
template <class Start, class Write = std::nullptr_t>
void perform(rp_comm* comm, const rp_call* given, const Start& start, const Write& write = nullptr) {
  Communicator& communicator = communicator_in(comm);
  Calls<Mode::blocking>& blocking = communicator;
  const rp_call call = read_call(given);
  const CallOptions options = options_in(call);
  using Result = decltype(start(blocking, options));
  if (call.request == nullptr) {
    if constexpr (std::is_void_v<Result>) {
      return start(blocking, options);
    } else {
      return write(start(blocking, options));
    }
  }
  expect_free_place(call.request);
  std::function<void(const Request&)> write_outputs;
  if constexpr (!std::is_void_v<Result>) {
    write_outputs = [write](const Request& request) { write(result_of<Result>(request)); };
  }
  auto handle = std::make_unique<rp_request>(rp_request{std::make_shared<PendingCall>(std::move(write_outputs))});
  Calls<Mode::async> async = communicator.async();
  handle->call->request = start(async, options);
  *call.request = handle.release();
}

}  // namespace rallypoint::detail::c
