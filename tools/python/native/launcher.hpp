#pragma once

#include <nanobind/nanobind.h>

#include <mutex>
#include <optional>
#include <rallypoint/launcher.hpp>
#include <vector>

namespace binding {

/// Keeps the events until Python asks, so that the connection's thread never needs the GIL.
class Launcher {
 public:
  Launcher(const rallypoint::Tracker& tracker, int workers);

  /// Throws after `close`.
  rallypoint::Launcher& line() { return line_.value(); }
  /// What the tracker has asked for since the last call, as pairs of "restart" or "evict" and a task id.
  nanobind::list take_orders();
  void close() { line_.reset(); }

 private:
  using Event = rallypoint::Launcher::Event;

  std::mutex mutex_;
  std::vector<Event> orders_;
  std::optional<rallypoint::Launcher> line_;
};

}  // namespace binding
