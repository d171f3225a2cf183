#pragma once

#include <fmt/format.h>
#include <rallypoint/worker.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <rallypoint/worker.hpp>

#include "common/api/c_calls.hpp"

struct rp_comm {
  /// Empty in a thread's own handle, whose communicator `finalize` ends.
  std::optional<rallypoint::Communicator> owned;
  rallypoint::Communicator* communicator = nullptr;
};

/// Turns what the worker's C functions take and give into C++.
namespace rallypoint::detail::c {

using Allocation = std::unique_ptr<void, decltype(&rp_free)>;

Communicator& communicator_in(const rp_comm* comm);

/// How many bytes of a struct that starts with its size both sides know: the caller's may be an earlier or a later
/// release's.
template <class Struct>
std::size_t shared_size(std::string_view name, const Struct* given) {
  constexpr std::size_t most = 4096;
  if (given->size == 0 || given->size > most || given->size % alignof(Struct) != 0) {
    reject_argument(fmt::format("{0}.size is {1}; expected sizeof({0}), {2}", name, given->size, sizeof(Struct)));
  }
  return std::min(given->size, sizeof(Struct));
}

/// The caller's options, whichever release it was built for.
rp_call read_call(const rp_call* given);
CallOptions options_in(const rp_call& call);
/// The options of the function `name`, which has no request form.
CallOptions blocking_options(const rp_call* given, std::string_view name);

/// Throws a job's failure from a function that frees a handle unless it returns `invalid_argument`, so not as that.
[[noreturn]] void raise_without_refusing(const Error& error);

/// One number for each rank.
std::vector<std::size_t> sizes_at(const rp_comm* comm, const std::size_t* sizes, std::string_view name);

/// A whole C function that returns the bytes that `make` gives, if it gives any.
template <class Make>
int return_bytes(void** result, std::size_t* result_size, const Make& make) {
  return guarded([&] {
    void*& data = output(result, "the result");
    std::size_t& size = output(result_size, "the result's size");
    if (const std::optional<Bytes> bytes = make()) {
      data = copy_out(*bytes);
      size = bytes->size();
    }
  });
}

}  // namespace rallypoint::detail::c
