#include "interpreter.hpp"

#include <cxxabi.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <unistd.h>

#include <rallypoint/error.hpp>
#include <stdexcept>
#include <utility>

namespace binding {
namespace {

thread_local LibraryCall* innermost_call = nullptr;
thread_local int request_callbacks = 0;

// Once the interpreter is shutting down, it ends a daemon thread that asks for the lock by unwinding its stack, which
// would abort the process at the first destructor. Such a thread waits for the exit here instead.
[[noreturn]] void wait_for_exit() {
  while (true) pause();
}

nb::object text_or_none(const std::string& text) { return text.empty() ? nb::none() : nb::object(to_text(text)); }

nb::module_ error_module() { return nb::module_::import_("rallypoint._error"); }

std::string text_of(const std::exception_ptr& raised) noexcept {
  try {
    try {
      std::rethrow_exception(raised);
    } catch (const nb::python_error& error) {
      return nb::cast<std::string>(error_module().attr("describe")(error.value()));
    }
  } catch (const std::exception& error) {
    return error.what();
  }
}

void raise_in_python(const rallypoint::Error& error) {
  const nb::object type = error_module().attr("Error");
  const nb::object value =
      type(to_text(to_string(error.code())), to_text(error.what()), nb::arg("rank") = error.rank(),
           nb::arg("task_id") = text_or_none(error.task_id()), nb::arg("host") = text_or_none(error.host()),
           nb::arg("other_rank") = error.other_rank());
  PyErr_SetObject(type.ptr(), value.ptr());
}

}  // namespace

ReleasedGil::~ReleasedGil() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (const abi::__forced_unwind&) {
    wait_for_exit();
  }
}

LibraryCall::LibraryCall() noexcept : outer_(std::exchange(innermost_call, this)) {}

LibraryCall::~LibraryCall() { innermost_call = outer_; }

void LibraryCall::call_back(const std::function<void()>& body) {
  if (!try_call_back(body)) throw std::runtime_error(raised_text_);
}

std::optional<std::string> LibraryCall::handle_signals() {
  LibraryCall* const call = innermost_call;
  if (call == nullptr) return {};  // A destructor has nobody to raise to, so the signal stays pending.
  const auto run_handlers = [] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  if (call->try_call_back(run_handlers)) return {};
  return call->raised_text_;
}

bool LibraryCall::try_call_back(const std::function<void()>& body) {
  if (raised_) return false;
  LibraryCall* const innermost = std::exchange(innermost_call, nullptr);
  PyGILState_STATE state{};
  try {
    state = PyGILState_Ensure();
    body();
  } catch (const abi::__forced_unwind&) {
    wait_for_exit();
  } catch (...) {
    raised_ = std::current_exception();
  }
  if (raised_) raised_text_ = text_of(raised_);
  PyGILState_Release(state);
  innermost_call = innermost;
  return !raised_;
}

void call_back_for_request(const std::function<void()>& body) {
  std::optional<std::string> raised;
  LibraryCall* const innermost = std::exchange(innermost_call, nullptr);
  ++request_callbacks;
  try {
    if (Py_IsInitialized() == 0) wait_for_exit();  // There may be no interpreter left to make a thread's state in.
    const PyGILState_STATE state = PyGILState_Ensure();
    try {
      body();
    } catch (const std::exception&) {
      raised = text_of(std::current_exception());
    }
    PyGILState_Release(state);
  } catch (const abi::__forced_unwind&) {
    wait_for_exit();
  }
  --request_callbacks;
  innermost_call = innermost;
  if (raised) throw rallypoint::Error(rallypoint::ErrorCode::aborted, *raised);
}

bool is_in_request_callback() { return request_callbacks > 0; }

std::optional<std::string> unwinding_failure() noexcept {
  if (PyErr_Occurred() == nullptr) return {};
  nb::python_error unwinding;
  bool fails = true;
  try {
    fails = !unwinding.matches(PyExc_StopIteration) && !unwinding.matches(PyExc_GeneratorExit) &&
            !nb::cast<bool>(error_module().attr("is_clean_exit")(unwinding.value()));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): what cannot be shown to be clean is a failure.
  }
  std::optional<std::string> text;
  if (fails) text = text_of(std::make_exception_ptr(unwinding));
  unwinding.restore();
  return text;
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
