#include "worker/device/completion_monitor.hpp"

#include <chrono>
#include <utility>

namespace rallypoint::detail {
namespace {

constexpr std::chrono::milliseconds query_period{5};

}  // namespace

void CompletionMonitor::run() noexcept {
  std::optional<Gpu::Current> current;
  try {
    ignore_graph_captures();
    current.emplace(gpu_);
    while (!sleep_until_stopped()) catch_up();
  } catch (...) {
    error_ = std::current_exception();
    has_error_ = true;
  }
  // Until then the user's thread may use what is destroyed here.
  while (!sleep_until_stopped()) continue;
  events_.clear();
  spare_events_.clear();
  before_own_stream_.reset();
  current.reset();
  ended_ = true;
}

void* CompletionMonitor::stream_for_launch(void* stream) {
  if (!is_per_thread(stream)) return stream;
  if (!own_stream_) own_stream_.emplace();
  if (!before_own_stream_) before_own_stream_.emplace();
  before_own_stream_->place(stream);
  before_own_stream_->make_stream_wait(own_stream_->handle());
  return own_stream_->handle();
}

void CompletionMonitor::record_launch(void* stream) {
  const std::lock_guard lock(events_mutex_);
  if (spare_events_.empty()) spare_events_.emplace_back();
  CudaEvent& end = spare_events_.back();
  if (is_per_thread(stream) && own_stream_) {
    end.place(own_stream_->handle());
    end.make_stream_wait(stream);
  } else {
    end.place(stream);
  }
  events_.push_back(std::move(end));
  spare_events_.pop_back();
}

bool CompletionMonitor::catch_up() {
  const std::lock_guard querying(query_mutex_);
  while (const CudaEvent* oldest = oldest_event()) {
    if (!oldest->reached()) return false;
    const std::lock_guard lock(events_mutex_);
    spare_events_.push_back(std::move(events_.front()));
    events_.pop_front();
    ++completed_;
  }
  return true;
}

const CudaEvent* CompletionMonitor::oldest_event() {
  const std::lock_guard lock(events_mutex_);
  return events_.empty() ? nullptr : &events_.front();
}

std::uint64_t CompletionMonitor::completed() const {
  if (has_error_) std::rethrow_exception(error_);
  return completed_;
}

void CompletionMonitor::stop() {
  {
    const std::lock_guard lock(stop_mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
}

bool CompletionMonitor::sleep_until_stopped() {
  std::unique_lock lock(stop_mutex_);
  return wake_.wait_for(lock, query_period, [this] { return stopping_; });
}

}  // namespace rallypoint::detail
