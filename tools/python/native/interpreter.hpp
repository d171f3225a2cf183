#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <functional>
#include <string_view>

/// The meeting of the library's calls with Python's lock, signals and exceptions.
namespace binding {

namespace nb = nanobind;

/// Lets other Python threads run while it exists.
class ReleasedGil {
 public:
  ReleasedGil() noexcept;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();

  /// Runs Python code from inside `without_gil`. If that raises, the result is false, and the exception replaces
  /// whatever the library's call then ends with.
  static bool call_back(const std::function<void()>& body) noexcept;

  void rethrow_raised() const {
    if (raised_) std::rethrow_exception(raised_);
  }

 private:
  ReleasedGil* outer_;
  PyThreadState* thread_;
  std::exception_ptr raised_;
};

template <class Call>
void without_gil(const Call& call) {
  ReleasedGil released;  // NOLINT(misc-const-correctness): callbacks write to it.
  try {
    call();
  } catch (...) {
    released.rethrow_raised();
    throw;
  }
  released.rethrow_raised();
}

/// For `WorkerSettings::interrupted`: runs pending signal handlers, and says whether one raised.
bool signal_handler_raised() noexcept;

/// Makes a `rallypoint::Error` arrive in Python as `rallypoint.Error`.
void translate_errors();

/// Text from the library may quote a peer's bytes, so it need not be valid UTF-8.
nb::str to_text(std::string_view text);

}  // namespace binding
