#pragma once

#include <rallypoint/log.hpp>

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "common/base/time.hpp"

namespace rallypoint::detail {

/// Writes log lines in order on a thread of its own, so that a reader who pauses holds up no heartbeat and no verdict.
/// The thread exists only while there is something to write. Safe from any thread.
class LogQueue : public std::enable_shared_from_this<LogQueue> {
 public:
  /// Beyond `limits::queued_log_bytes`, lines that `may_drop` are counted and left out. Whoever adds the others must
  /// pace them by `when_written`.
  void add(LogLevel level, std::string text, bool may_drop);
  /// Calls `callback`, on the writing thread, once all that was added before has been written.
  void when_written(std::function<void()> callback);
  /// Whether all had been written within `limit`.
  bool flush(Duration limit);

 private:
  struct Entry {
    std::function<void()> write;
    std::size_t bytes = 0;
  };

  void push(Entry entry);
  void write_all();

  std::mutex mutex_;
  std::condition_variable emptied_;
  std::deque<Entry> entries_;
  std::size_t bytes_ = 0;
  std::size_t dropped_ = 0;
  bool is_writing_ = false;
};

}  // namespace rallypoint::detail
