#pragma once

#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "posix.hpp"

namespace rallypoint::cli {

/// Copies the workers' output to ours in whole, prefixed lines. It has a thread of its own, so that a reader who is
/// slow holds up the workers that print, but not the launcher.
class Relay {
 public:
  Relay();
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() { finish(); }

  /// Returns the end of a new pipe that a worker writes to.
  File open(int destination, std::string prefix);
  /// Has a line of the launcher's own said on the relay's thread.
  void remark(std::string line);
  /// Copies the rest, however long its reader takes, and stops. A descendant that keeps a pipe open is not waited for
  /// long. Returns false if output was lost for a reason other than that its reader had gone.
  bool finish();

 private:
  struct Stream {
    File source;
    int destination;
    std::string prefix;
    std::string unfinished_line;
    std::size_t bytes_read = 0;
  };

  void serve();
  /// Says the remarks, and returns whether `finish` has been called.
  bool take_orders();
  /// Returns false at the end of the stream.
  bool copy_some(Stream& stream);
  bool copy_lines(Stream& stream, bool ended);
  void forget(Stream& stream);
  void watch(int descriptor, Stream* stream);

  File epoll_;
  File orders_;
  std::mutex mutex_;
  std::map<int, Stream> streams_;
  std::vector<std::string> remarks_;
  bool is_finishing_ = false;
  bool lost_output_ = false;
  std::thread thread_;
};

}  // namespace rallypoint::cli
