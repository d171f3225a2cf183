#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "posix.hpp"

namespace rallypoint::cli {

/// Copies the workers' output to ours in whole, prefixed lines. It has a thread of its own, so that a reader who is
/// slow holds up the workers that print, but not the launcher.
class Relay {
 public:
  Relay();
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  /// Copies what has been written so far, and stops.
  ~Relay();

  /// Returns the end of a new pipe that a worker writes to.
  File open(int destination, std::string prefix);
  /// Waits until every pipe has been closed and copied, and returns whether that happened in time.
  bool wait_until_drained(Clock::time_point deadline);
  /// Whether output was lost for a reason other than that its reader had gone.
  [[nodiscard]] bool lost_output() const;

 private:
  struct Stream {
    File source;
    int destination;
    std::string prefix;
    std::string unfinished_line;
  };

  void serve();
  /// Returns false at the end of the stream.
  bool copy_some(Stream& stream);
  bool copy_lines(Stream& stream, bool ended);
  void watch(int descriptor, Stream* stream);

  File epoll_;
  File stop_;
  mutable std::mutex mutex_;
  std::condition_variable closed_;
  std::map<int, Stream> streams_;
  bool lost_output_ = false;
  std::thread thread_;
};

}  // namespace rallypoint::cli
