#include "worker/api/c_request.hpp"

#include <utility>

using namespace rallypoint;
using namespace rallypoint::detail;
using namespace rallypoint::detail::c;

void c::PendingCall::deliver() {
  try {
    request.wait();
  } catch (const Error& error) {
    raise_without_refusing(error);
  }
  const std::scoped_lock lock(mutex_);
  try {
    if (const auto write = std::exchange(write_outputs_, nullptr)) write(request);
  } catch (const std::exception&) {
    error_ = std::current_exception();
  }
  if (error_) std::rethrow_exception(error_);
}

void c::expect_free_place(rp_request* const* place) {
  if (*place == nullptr) return;
  reject_argument(
      "*rp_call.request is not NULL, so it may hold a request that would be lost; give each request a place of its "
      "own, and set that to NULL before the call");
}

namespace {

/// Runs `wait`, which says whether the request has ended, and then delivers. Unless it sets `has_ended`, what it throws
/// is about the wait and not about the call.
void wait_and_deliver(c::PendingCall& call, int& has_ended, const auto& wait) {
  std::exception_ptr interruption;
  try {
    if (!wait()) return;
  } catch (const Error& error) {
    if (!call.request.done()) throw;
    if (error.code() == ErrorCode::cancelled) interruption = std::current_exception();
  }
  has_ended = 1;
  try {
    call.deliver();
  } catch (const Error&) {
    // The request itself has only the job's cause, `aborted`.
    if (interruption) std::rethrow_exception(interruption);
    throw;
  }
}

}  // namespace

int rp_wait(rp_request* request) {
  if (request == nullptr) return RP_OK;
  c::PendingCall& call = *request->call;
  int has_ended = 0;
  const int code = guarded([&] {
    wait_and_deliver(call, has_ended, [&] {
      call.request.wait();
      return true;
    });
  });
  if (code != RP_INVALID_ARGUMENT) delete request;
  return code;
}

int rp_wait_for(rp_request* request, double seconds, int* done) {
  return guarded([&] {
    int& has_ended = output(done, "done");
    c::PendingCall& call = *required(request, "the request")->call;
    if (!(seconds >= 0)) reject_argument(fmt::format("the limit is {} seconds; expected 0 or more", seconds));
    wait_and_deliver(call, has_ended, [&] { return call.request.wait(Seconds(seconds)); });
  });
}

int rp_on_done(rp_request* request, void (*callback)(void*, int), void* context) {
  return guarded([&] {
    required(callback, "the callback");
    // The callback may free the handle before this returns.
    const std::shared_ptr call = required(request, "the request")->call;
    call->request.on_done([call, callback, context] { callback(context, guarded([&] { call->deliver(); })); });
  });
}
