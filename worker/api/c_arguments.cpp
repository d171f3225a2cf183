#include "worker/api/c_arguments.hpp"

#include <cstring>

namespace rallypoint::detail::c {

Communicator& communicator_in(const rp_comm* comm) {
  if (required(comm, "the communicator")->communicator == nullptr) {
    reject_argument("this handle ended with rp_finalize; get a new one from rp_current");
  }
  return *comm->communicator;
}

rp_call read_call(const rp_call* given) {
  if (given == nullptr) return {};
  rp_call call{};
  const std::size_t known = shared_size("rp_call", given);
  std::memcpy(&call, given, known);
  // A program built for a later release runs on this one, as long as it leaves the later options alone.
  const auto later = std::span(reinterpret_cast<const unsigned char*>(given), given->size).subspan(known);
  if (std::ranges::count(later, 0) != std::ssize(later)) {
    throw Error(ErrorCode::unsupported, "rp_call sets an option that this release lacks; upgrade the library");
  }
  return call;
}

CallOptions options_in(const rp_call& call) {
  CallOptions options{.label = optional_text(call.label),
                      .layout = {optional_text(call.type), optional_text(call.shape)}};
  if (call.timeout != 0) options.timeout = Seconds(call.timeout);
  if (call.cuda != 0) options.cuda = Cuda{call.device, call.stream};
  return options;
}

CallOptions blocking_options(const rp_call* given, std::string_view name) {
  const rp_call call = read_call(given);
  if (call.request != nullptr) {
    reject_argument(fmt::format("{} has no request form; leave rp_call.request NULL", name));
  }
  return options_in(call);
}

void raise_without_refusing(const Error& error) {
  Failure failure = to_failure(error);
  if (failure.code == ErrorCode::invalid_argument) failure.code = ErrorCode::aborted;
  raise(failure);
}

std::vector<std::size_t> sizes_at(const rp_comm* comm, const std::size_t* sizes, std::string_view name) {
  const int world_size = communicator_in(comm).world_size();
  return {required(sizes, name), sizes + world_size};
}

}  // namespace rallypoint::detail::c
