#include "worker/api/c_arguments.hpp"

using namespace rallypoint;
using namespace rallypoint::detail;
using namespace rallypoint::detail::c;

int rp_rejoin(rp_comm* comm) {
  return guarded([&] { communicator_in(comm).rejoin(); });
}

int rp_checkpoint(rp_comm* comm, const void* state, size_t size) {
  return guarded([&] { communicator_in(comm).checkpoint(state, size); });
}

int rp_restore(rp_comm* comm, void** state, size_t* size, const rp_call* call) {
  return return_bytes(state, size, [&] { return communicator_in(comm).restore(blocking_options(call, "rp_restore")); });
}

int rp_finish(rp_comm* comm, const rp_call* call) {
  return guarded([&] { communicator_in(comm).finish(blocking_options(call, "rp_finish")); });
}

int rp_recover(rp_comm* comm, int (*body)(void*, const void*, size_t), void* context) {
  return guarded([&] {
    required(body, "body");
    Communicator& communicator = communicator_in(comm);
    communicator.recover([&](const std::optional<Bytes>& state) {
      // Only the lack of a checkpoint is NULL, and an empty one is not.
      const void* bytes = state ? "" : nullptr;
      if (state && !state->empty()) bytes = state->data();
      last_error().reset();
      const int code = body(context, bytes, state ? state->size() : 0);
      if (code == RP_OK) return;
      if (const std::optional<Failure>& error = last_error(); error && error->code == ErrorCode{code}) raise(*error);
      const std::string text = fmt::format("the body of rp_recover returned {}", code);
      communicator.abort(text);
      throw Error(ErrorCode::aborted, text, communicator.rank());
    });
  });
}
