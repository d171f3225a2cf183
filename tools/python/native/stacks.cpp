#include "stacks.hpp"

#include <frameobject.h>
#include <nanobind/stl/string.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>
#include <vector>

#include "interpreter.hpp"

namespace binding {
namespace {

constexpr const char* stacks_module = "rallypoint._stacks";

std::atomic<int> stack_readers = 0;
std::atomic<bool> is_interpreter_exiting = false;

/// `{thread: [(code, line), ...]}`, innermost first. No Python code runs meanwhile, so no thread moves on, and we are
/// never the last to hold a frame, whose variables would then end on this thread.
nb::dict lines_of_threads() {
  // Before Python 3.12 an allocation can start a collection, which deadlocks inside `_current_frames`.
  struct PausedCollector {
    bool was_enabled = PyGC_Disable() != 0;
    ~PausedCollector() {
      if (was_enabled) PyGC_Enable();
    }
  };
  const nb::object current_frames = nb::module_::import_("sys").attr("_current_frames");
  const PausedCollector paused;
  nb::dict threads;
  for (const auto [thread, innermost] : nb::cast<nb::dict>(current_frames())) {
    nb::list lines;
    for (nb::object held = nb::borrow(innermost); held.is_valid();) {
      auto* const frame = reinterpret_cast<PyFrameObject*>(held.ptr());
      const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
      lines.append(nb::make_tuple(code, PyFrame_GetLineNumber(frame)));
      held = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
    }
    threads[thread] = lines;
  }
  return threads;
}

std::string from_bytes(nb::handle text) {
  const auto bytes = nb::cast<nb::bytes>(text);
  return {bytes.c_str(), bytes.size()};
}

std::vector<rallypoint::ThreadStack> read_stacks(unsigned long joining_thread) {
  ++stack_readers;
  const auto leave = [](std::atomic<int>* readers) { --*readers; };
  const std::unique_ptr<std::atomic<int>, decltype(leave)> reading(&stack_readers, leave);
  std::vector<rallypoint::ThreadStack> stacks;
  if (is_interpreter_exiting) return stacks;
  call_back_for_request([&] {
    const nb::object described =
        nb::module_::import_(stacks_module).attr("describe")(lines_of_threads(), joining_thread);
    for (const nb::handle thread : described) {
      rallypoint::ThreadStack& stack = stacks.emplace_back();
      stack.name = from_bytes(thread[0]);
      for (const nb::handle frame : nb::object(thread[1])) {
        stack.frames.push_back(
            {from_bytes(frame[0]), nb::cast<int>(frame[1]), from_bytes(frame[2]), nb::cast<bool>(frame[3])});
      }
    }
  });
  return stacks;
}

void stop_reading_stacks() {
  is_interpreter_exiting = true;
  if (stack_readers == 0) return;
  const ReleasedGil released;
  while (stack_readers > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

void provide_stacks(rallypoint::WorkerSettings& settings) {
  // Now, since the program may later be stuck in the middle of an import.
  nb::module_::import_(stacks_module);
  settings.read_stacks = [thread = PyThread_get_thread_ident()] { return read_stacks(thread); };
}

void stop_reading_stacks_at_exit() {
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(stop_reading_stacks));
  // A forked child has none of the threads that were counted.
  pthread_atfork(nullptr, nullptr, [] { stack_readers = 0; });
}

}  // namespace binding
