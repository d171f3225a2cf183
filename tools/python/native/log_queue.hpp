#pragma once

#include <nanobind/nanobind.h>
#include <sys/types.h>

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <rallypoint/log.hpp>
#include <string>

namespace binding {

/// Holds the library's messages until a Python thread fetches them, and makes the library wait while it is full. A sink
/// that took the GIL instead would be ended in mid-call when the interpreter exits.
class LogQueue {
 public:
  /// Lifts the limit while it exists, for a call that waits until the sink has taken everything. Such a call may come
  /// from a destructor or a signal handler, on a thread that holds a lock which the fetching thread needs.
  class Unbounded {
   public:
    Unbounded();
    Unbounded(const Unbounded&) = delete;
    Unbounded& operator=(const Unbounded&) = delete;
    ~Unbounded();

   private:
    LogQueue* queue_;
  };

  /// The queue is never destroyed: threads wait on it until the process ends, and in a forked child it may be locked.
  static LogQueue* install();

  void wait();
  std::size_t size();
  /// The oldest message as its level and text, or None.
  nanobind::object take();
  /// From now on messages go straight to stderr, since no Python thread will fetch them.
  void close();

 private:
  struct Message {
    rallypoint::LogLevel level;
    std::string text;
  };

  LogQueue();
  void add(rallypoint::LogLevel level, std::string_view text);

  const pid_t process_;
  std::mutex mutex_;
  std::condition_variable filled_;
  std::condition_variable has_room_;
  std::deque<Message> messages_;
  std::size_t bytes_ = 0;
  int unbounded_ = 0;
  bool closed_ = false;
};

void bind_log_queue(nanobind::module_& module);

}  // namespace binding
