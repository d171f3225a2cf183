#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

/// The meeting of the library's calls with Python's lock, signals and exceptions.
namespace binding {

namespace nb = nanobind;

/// Lets other Python threads run while it exists.
class ReleasedGil {
 public:
  ReleasedGil() noexcept : thread_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();

 private:
  PyThreadState* thread_;
};

/// One call into the library, which may call back into Python. What a callback raises replaces the call's own outcome.
class LibraryCall {
 public:
  LibraryCall() noexcept;
  LibraryCall(const LibraryCall&) = delete;
  LibraryCall& operator=(const LibraryCall&) = delete;
  ~LibraryCall();

  template <class Body>
  void without_gil(const Body& body) {
    try {
      const ReleasedGil released;
      body();
    } catch (...) {
      rethrow_raised();
      throw;
    }
    rethrow_raised();
  }

  /// Runs Python code from inside `without_gil`, on any thread. If it raises, this throws the exception's text.
  void call_back(const std::function<void()>& body);
  /// Runs pending signal handlers for this thread's call, and gives the text of what one raised.
  static std::optional<std::string> handle_signals();

 private:
  bool try_call_back(const std::function<void()>& body);
  void rethrow_raised() const {
    if (raised_) std::rethrow_exception(raised_);
  }

  LibraryCall* outer_;
  std::exception_ptr raised_;
  std::string raised_text_;
};

template <class Body>
void without_gil(const Body& body) {
  LibraryCall().without_gil(body);
}

/// Runs Python code for a request, on whichever thread the library chose. If it raises, this throws `aborted`.
void call_back_for_request(const std::function<void()>& body);
/// Whether this thread is in such code, which `leave` would wait for.
bool is_in_request_callback();

/// The text of the exception that is unwinding this thread's Python stack, if one is and it means a failure.
std::optional<std::string> unwinding_failure() noexcept;

/// Makes a `rallypoint::Error` arrive in Python as `rallypoint.Error`.
void translate_errors();

/// Text from the library may quote a peer's bytes, so it need not be valid UTF-8.
nb::str to_text(std::string_view text);

}  // namespace binding
