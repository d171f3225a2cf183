#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <condition_variable>
#include <mutex>
#include <rallypoint/tracker.hpp>
#include <rallypoint/worker.hpp>
#include <utility>
#include <vector>

#include "communicator.hpp"
#include "interpreter.hpp"

namespace binding {
namespace {

using rallypoint::LogLevel;
using rallypoint::Tracker;

/// Holds the library's messages until a Python thread fetches them. A sink that took the GIL would let any long
/// computation stop the heartbeats.
class LogQueue {
 public:
  /// The queue is never destroyed: threads wait on it until the process ends, and in a forked child it may be locked.
  static LogQueue* install() {
    auto* queue = new LogQueue;
    rallypoint::set_log_sink([queue](LogLevel level, std::string_view text) { queue->add(level, text); });
    return queue;
  }

  void wait() {
    without_gil([this] {
      std::unique_lock lock(mutex_);
      filled_.wait(lock, [this] { return !messages_.empty(); });
    });
  }

  nb::list take() {
    std::unique_lock lock(mutex_);
    auto messages = std::exchange(messages_, {});
    const std::size_t dropped = std::exchange(dropped_, 0);
    lock.unlock();
    if (dropped > 0) {
      messages.emplace_back(LogLevel::warning, std::to_string(dropped) + " messages came too fast and were dropped");
    }
    nb::list result;
    for (const auto& [level, text] : messages) result.append(nb::make_tuple(static_cast<int>(level), to_text(text)));
    return result;
  }

 private:
  static constexpr std::size_t capacity = 100'000;

  void add(LogLevel level, std::string_view text) {
    const std::scoped_lock lock(mutex_);
    if (messages_.size() < capacity) {
      messages_.emplace_back(level, text);
    } else {
      ++dropped_;
    }
    filled_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable filled_;
  std::vector<std::pair<LogLevel, std::string>> messages_;
  std::size_t dropped_ = 0;
};

void start_tracker(Tracker* place, std::string_view json) {
  const auto settings = rallypoint::TrackerSettings::from_json(json);
  without_gil([&] { new (place) Tracker(settings); });
}

nb::dict worker_env_of(const Tracker& self) {
  nb::dict variables;
  for (const auto& [name, value] : self.worker_env()) variables[to_text(name)] = to_text(value);
  return variables;
}

nb::str status_of(const Tracker& self) {
  std::string json;
  without_gil([&] { json = self.status(); });
  return to_text(json);
}

bool wait_for(const Tracker& self, double seconds) {
  bool succeeded = false;
  without_gil([&] { succeeded = self.wait(rallypoint::Seconds(seconds)); });
  return succeeded;
}

void bind_tracker(nb::module_& module) {
  nb::class_<Tracker>(module, "Tracker")
      .def("__init__", start_tracker)
      .def("address", &Tracker::address)
      .def("worker_env", worker_env_of)
      .def("worker_args", &Tracker::worker_args)
      .def("status", status_of)
      .def("status_url", &Tracker::status_url)
      .def("wait", wait_for)
      .def("report_exit", [](Tracker& self, std::string_view task_id,
                             std::string_view how) { without_gil([&] { self.report_exit(task_id, how); }); })
      .def("stop", [](Tracker& self, std::string_view reason) { without_gil([&] { self.stop(reason); }); });
}

}  // namespace
}  // namespace binding

NB_MODULE(_core, module) {  // NOLINT: nanobind's macro.
  using binding::LogQueue;
  // Daemon threads may hold objects until the process ends.
  nanobind::set_leak_warnings(false);
  binding::translate_errors();
  binding::bind_communicator(module);
  binding::bind_tracker(module);
  nanobind::class_<LogQueue>(module, "LogQueue")
      .def_static("install", &LogQueue::install, nanobind::rv_policy::reference)
      .def("wait", &LogQueue::wait)
      .def("take", &LogQueue::take);
  module.def("version", rallypoint::version);
  module.def("info", [] { return binding::to_text(rallypoint::info()); });
}
