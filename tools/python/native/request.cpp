#include "request.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

namespace binding {
namespace {

// How many forks lie between the process that loaded this module and this one.
unsigned forks = 0;

}  // namespace

Request::Request(nb::handle owner, ResultOf result_of)
    : started_(new Started{nb::borrow(owner), {}}), result_of_(result_of), forks_(forks) {}

Request::~Request() {
  if (forks_ == forks && started_->call.done()) return;
  Started* const orphan = started_.release();
  // A forked child has none of the threads that would end it.
  if (forks_ != forks) return;
  try {
    orphan->call.on_done([orphan] { call_back_for_request([orphan] { delete orphan; }); }, false);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): to keep the buffers for ever is safe.
  }
}

const rallypoint::Request& Request::call() const {
  require(forks_ == forks, "this request belongs to the process that this one was forked from");
  return started_->call;
}

bool Request::done() const { return call().done(); }

bool Request::wait(Timeout limit) const {
  const rallypoint::Request& started = call();
  bool has_ended = true;
  without_gil([&] {
    if (limit) {
      has_ended = started.wait(rallypoint::Seconds(*limit));
    } else {
      started.wait();
    }
  });
  return has_ended;
}

void Request::release() {
  call().bytes() = rallypoint::Bytes();
  started_->owner.reset();
}

void Request::on_done(nb::callable callback, bool may_call) const {
  const rallypoint::Request& started = call();
  // The library copies and destroys its callbacks without the GIL.
  const nb::handle held = callback.release();
  started.on_done([held](const std::exception_ptr& error) { call_back_for_request([&] { nb::steal(held)(!error); }); },
                  may_call);
}

nb::object to_python(const Sizes& sizes) { return nb::cast(sizes); }
nb::object to_python(int source) { return nb::int_(source); }
nb::bytes to_python(const rallypoint::Bytes& bytes) { return nb::bytes(bytes.data(), bytes.size()); }
nb::object to_python(const rallypoint::Received& message) {
  return nb::make_tuple(to_python(message.data), message.source);
}

void bind_request(nb::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { ++forks; });
  nb::class_<Request>(module, "Request")
      .def("wait", &Request::wait)
      .def("done", &Request::done)
      .def("result", &Request::result)
      .def("release", &Request::release)
      .def("on_done", &Request::on_done);
  module.def("is_in_request_callback", is_in_request_callback);
}

}  // namespace binding
