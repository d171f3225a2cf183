#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <type_traits>

#include "arguments.hpp"
#include "communicator.hpp"
#include "interpreter.hpp"

namespace binding {

/// The last argument of every call that has a request form: None to block, or else an object that holds the
/// communicator and all that the library will touch.
using Owner = std::optional<nb::handle>;

/// A started call, which keeps its owner until it has ended, even if Python drops it.
class Request {
 public:
  using ResultOf = nb::object (*)(const rallypoint::Request&);

  Request(nb::handle owner, ResultOf result_of);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request();

  void set_call(rallypoint::Request call) { started_->call = std::move(call); }
  bool wait(Timeout limit) const;
  bool done() const;
  /// After success.
  nb::object result() const { return result_of_(call()); }
  /// Frees the owner and the message, once the result has been taken.
  void release();
  /// Calls `callback(succeeded)` on a thread of the library's.
  void on_done(nb::callable callback, bool may_call) const;

 private:
  struct Started {
    nb::object owner;
    rallypoint::Request call;
  };

  const rallypoint::Request& call() const;

  std::unique_ptr<Started> started_;
  ResultOf result_of_;
  unsigned forks_;
};

void bind_request(nb::module_& module);

nb::object to_python(const Sizes& sizes);
nb::object to_python(int source);
nb::bytes to_python(const rallypoint::Bytes& bytes);
/// The bytes and the sender.
nb::object to_python(const rallypoint::Received& message);

template <class Result>
nb::object result_of(const rallypoint::Request& ended) {
  if constexpr (std::is_same_v<Result, Sizes>) return to_python(ended.sizes());
  if constexpr (std::is_same_v<Result, int>) return to_python(ended.source());
  if constexpr (std::is_same_v<Result, rallypoint::Received>) {
    return nb::make_tuple(to_python(ended.bytes()), ended.source());
  }
  return nb::none();
}

/// Makes `call(calls)` in the form that `owner` asks for, and gives its result or its `Request`.
template <class Call>
nb::object perform(Communicator& self, const Owner& owner, LibraryCall& in_library, const Call& call) {
  using Result = decltype(call(self));
  if (owner) {
    auto request = std::make_unique<Request>(*owner, result_of<Result>);
    in_library.without_gil([&] {
      auto calls = self.async();
      request->set_call(call(calls));
    });
    return nb::cast(request.release(), nb::rv_policy::take_ownership);
  }
  if constexpr (std::is_void_v<Result>) {
    in_library.without_gil([&] { call(self); });
    return nb::none();
  } else {
    Result result{};
    in_library.without_gil([&] { result = call(self); });
    return to_python(result);
  }
}

template <class Call>
nb::object perform(Communicator& self, const Owner& owner, const Call& call) {
  LibraryCall in_library;
  return perform(self, owner, in_library, call);
}

}  // namespace binding
