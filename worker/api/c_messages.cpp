#include "worker/api/c_request.hpp"

using namespace rallypoint;
using namespace rallypoint::detail;
using namespace rallypoint::detail::c;

static_assert(RP_ANY_SOURCE == any_source);

namespace {

auto sender_to(int* place) {
  return [place](int sender) {
    if (place != nullptr) *place = sender;
  };
}

}  // namespace

int rp_send(rp_comm* comm, const void* data, size_t size, int to, int tag, const rp_call* call) {
  return guarded([&] {
    perform(comm, call,
            [&](auto& calls, const CallOptions& options) { return calls.send(data, size, to, tag, options); });
  });
}

int rp_recv(rp_comm* comm, void* buffer, size_t size, int source, int tag, int* sender, const rp_call* call) {
  const auto start = [&](auto& calls, const CallOptions& options) {
    return calls.recv(buffer, size, source, tag, options);
  };
  return guarded([&] { perform(comm, call, start, sender_to(sender)); });
}

int rp_recv_bytes(rp_comm* comm, void** data, size_t* size, int source, int tag, int* sender, const rp_call* call) {
  const auto start = [&](auto& calls, const CallOptions& options) { return calls.recv_bytes(source, tag, options); };
  const auto write = [data, size, sender](const Received& message) {
    *data = copy_out(message.data);
    *size = message.data.size();
    sender_to(sender)(message.source);
  };
  return guarded([&] {
    output(data, "the result");
    output(size, "the result's size");
    perform(comm, call, start, write);
  });
}

int rp_sendrecv(rp_comm* comm, const void* data, size_t size, int to, void* buffer, size_t buffer_size, int source,
                int tag, int* sender, const rp_call* call) {
  const auto start = [&](auto& calls, const CallOptions& options) {
    return calls.sendrecv(data, size, to, buffer, buffer_size, source, tag, options, options.layout);
  };
  return guarded([&] { perform(comm, call, start, sender_to(sender)); });
}
