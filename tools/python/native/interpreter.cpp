#include "interpreter.hpp"

#include <cxxabi.h>
#include <nanobind/stl/optional.h>
#include <unistd.h>

#include <rallypoint/error.hpp>
#include <utility>

namespace binding {
namespace {

thread_local ReleasedGil* innermost_release = nullptr;

// Once the interpreter is shutting down, it ends a daemon thread that asks for the lock by unwinding its stack, which
// would abort the process at the first destructor. Such a thread waits for the exit here instead.
[[noreturn]] void wait_for_exit() {
  while (true) pause();
}

nb::object text_or_none(const std::string& text) { return text.empty() ? nb::none() : nb::object(to_text(text)); }

void raise_in_python(const rallypoint::Error& error) {
  const nb::object type = nb::module_::import_("rallypoint._error").attr("Error");
  const nb::object value =
      type(to_text(to_string(error.code())), to_text(error.what()), nb::arg("rank") = error.rank(),
           nb::arg("task_id") = text_or_none(error.task_id()), nb::arg("host") = text_or_none(error.host()),
           nb::arg("other_rank") = error.other_rank());
  PyErr_SetObject(type.ptr(), value.ptr());
}

}  // namespace

ReleasedGil::ReleasedGil() noexcept : outer_(std::exchange(innermost_release, this)), thread_(PyEval_SaveThread()) {}

ReleasedGil::~ReleasedGil() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (const abi::__forced_unwind&) {
    wait_for_exit();
  }
  innermost_release = outer_;
}

bool ReleasedGil::call_back(const std::function<void()>& body) noexcept {
  ReleasedGil* const self = innermost_release;
  if (self == nullptr) return true;  // A destructor is calling, and has nobody to raise to.
  if (self->raised_) return false;
  try {
    PyEval_RestoreThread(self->thread_);
    innermost_release = nullptr;
    body();
  } catch (const abi::__forced_unwind&) {
    wait_for_exit();
  } catch (...) {
    self->raised_ = std::current_exception();
  }
  innermost_release = self;
  PyEval_SaveThread();
  return !self->raised_;
}

bool signal_handler_raised() noexcept {
  return !ReleasedGil::call_back([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const rallypoint::Error& error) {
      try {
        raise_in_python(error);
      } catch (nb::python_error& raised) {
        raised.restore();
      }
    }
  });
}

nb::str to_text(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size goes with it.
  PyObject* const decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

}  // namespace binding
