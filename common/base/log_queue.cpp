#include "common/base/log_queue.hpp"

#include <fmt/format.h>

#include <utility>

#include "common/base/limits.hpp"
#include "common/base/logger.hpp"
#include "common/base/threads.hpp"

namespace rallypoint::detail {

void LogQueue::add(LogLevel level, std::string text, bool may_drop) {
  const std::size_t bytes = may_drop ? sizeof(Entry) + text.size() : 0;
  const std::lock_guard lock(mutex_);
  if (bytes_ + bytes > limits::queued_log_bytes) {
    ++dropped_;
    return;
  }
  push({[level, text = std::move(text)] { write_to_sink(level, text); }, bytes});
}

void LogQueue::when_written(std::function<void()> callback) {
  const std::lock_guard lock(mutex_);
  push({std::move(callback)});
}

bool LogQueue::flush(Duration limit) {
  std::unique_lock lock(mutex_);
  return emptied_.wait_for(lock, limit, [this] { return !is_writing_; });
}

void LogQueue::push(Entry entry) {
  bytes_ += entry.bytes;
  entries_.push_back(std::move(entry));
  if (is_writing_) return;
  start_thread([self = shared_from_this()] { self->write_all(); }).detach();
  is_writing_ = true;
}

void LogQueue::write_all() {
  std::unique_lock lock(mutex_);
  while (!entries_.empty()) {
    Entry entry = std::move(entries_.front());
    entries_.pop_front();
    bytes_ -= entry.bytes;
    const std::size_t dropped = entries_.empty() ? std::exchange(dropped_, 0) : 0;
    lock.unlock();
    std::exchange(entry, {}).write();
    if (dropped > 0) {
      write_to_sink(LogLevel::warning, fmt::format("{} log lines were left out while nobody read the log", dropped));
    }
    lock.lock();
  }
  is_writing_ = false;
  emptied_.notify_all();
}

}  // namespace rallypoint::detail
