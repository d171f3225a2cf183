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

/// Whether `request` has ended after `wait`, which says so too. It throws only what concerns the wait itself.
bool has_ended_after(const Request& request, const auto& wait) {
  try {
    return wait();
  } catch (const Error&) {
    if (!request.done()) throw;
    return true;
  }
}

}  // namespace

int rp_wait(rp_request* request) {
  if (request == nullptr) return RP_OK;
  return guarded([&] {
    const Request& started = request->call->request;
    has_ended_after(started, [&] {
      started.wait();
      return true;
    });
    const std::unique_ptr<rp_request> ended(request);
    ended->call->deliver();
  });
}

int rp_wait_for(rp_request* request, double seconds, int* done) {
  return guarded([&] {
    int& has_ended = output(done, "done");
    c::PendingCall& call = *required(request, "the request")->call;
    if (!(seconds >= 0)) reject_argument(fmt::format("the limit is {} seconds; expected 0 or more", seconds));
    has_ended = has_ended_after(call.request, [&] { return call.request.wait(Seconds(seconds)); });
    if (has_ended != 0) call.deliver();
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
