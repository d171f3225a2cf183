#include "log_queue.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <utility>

#include "interpreter.hpp"

namespace binding {
namespace {

constexpr std::size_t most_queued_bytes = 1U << 20U;

std::atomic<LogQueue*> installed_queue = nullptr;

}  // namespace

LogQueue::Unbounded::Unbounded() : queue_(installed_queue) {
  if (queue_ != nullptr && queue_->process_ != getpid()) queue_ = nullptr;
  if (queue_ == nullptr) return;
  const std::scoped_lock lock(queue_->mutex_);
  ++queue_->unbounded_;
  queue_->has_room_.notify_all();
}

LogQueue::Unbounded::~Unbounded() {
  if (queue_ == nullptr) return;
  const std::scoped_lock lock(queue_->mutex_);
  --queue_->unbounded_;
}

LogQueue::LogQueue() : process_(getpid()) {}

LogQueue* LogQueue::install() {
  auto* queue = new LogQueue;
  rallypoint::set_log_sink([queue](rallypoint::LogLevel level, std::string_view text) { queue->add(level, text); });
  installed_queue = queue;
  return queue;
}

void LogQueue::wait() {
  const ReleasedGil released;
  std::unique_lock lock(mutex_);
  filled_.wait(lock, [this] { return !messages_.empty(); });
}

std::size_t LogQueue::size() {
  const std::scoped_lock lock(mutex_);
  return messages_.size();
}

nb::object LogQueue::take() {
  std::unique_lock lock(mutex_);
  if (messages_.empty()) return nb::none();
  const Message message = std::move(messages_.front());
  messages_.pop_front();
  bytes_ -= sizeof(Message) + message.text.size();
  has_room_.notify_all();
  lock.unlock();
  return nb::make_tuple(static_cast<int>(message.level), to_text(message.text));
}

void LogQueue::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  has_room_.notify_all();
}

void LogQueue::add(rallypoint::LogLevel level, std::string_view text) {
  std::unique_lock lock(mutex_);
  has_room_.wait(lock, [this] { return bytes_ < most_queued_bytes || unbounded_ > 0 || closed_; });
  if (closed_) {
    lock.unlock();
    static_cast<void>(std::fputs((std::string(text) + '\n').c_str(), stderr));
    return;
  }
  messages_.push_back({level, std::string(text)});
  bytes_ += sizeof(Message) + text.size();
  filled_.notify_one();
}

void bind_log_queue(nb::module_& module) {
  nb::class_<LogQueue>(module, "LogQueue")
      .def_static("install", &LogQueue::install, nb::rv_policy::reference)
      .def("wait", &LogQueue::wait)
      .def("size", &LogQueue::size)
      .def("take", &LogQueue::take)
      .def("close", &LogQueue::close);
}

}  // namespace binding
