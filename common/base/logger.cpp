#include "common/base/logger.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <memory>
#include <mutex>
#include <utility>

#include "common/base/descriptor.hpp"
#include "common/base/log_queue.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

// Never destroyed: a thread of ours may still log while the process runs its exit handlers.
std::shared_ptr<const LogSink>& custom_sink() {
  static auto* const sink = new std::shared_ptr<const LogSink>;
  return *sink;
}

// Unlike a socket, a pipe has no flag against SIGPIPE, so the signal is held back and then discarded.
void write_to_stderr(std::string_view line) {
  sigset_t pipe_signal;
  sigset_t previous;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &previous);
  const timespec no_wait{};
  if (::write(STDERR_FILENO, line.data(), line.size()) < 0) sigtimedwait(&pipe_signal, nullptr, &no_wait);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

std::string_view prefix(LogLevel level) {
  if (level == LogLevel::error) return "error: ";
  return level == LogLevel::warning ? "warning: " : "";
}

void emit(LogQueue* queue, LogLevel level, std::string_view text, bool may_drop) noexcept try {
  if (queue == nullptr) return write_to_sink(level, text);
  queue->add(level, std::string(text), may_drop);
} catch (
    const std::exception&) {  // NOLINT(bugprone-empty-catch): with no thread to be had, the line waits for the next.
}

}  // namespace

void write_to_sink(LogLevel level, std::string_view text) noexcept try {
  std::unique_lock lock(fork_mutex());
  const std::shared_ptr<const LogSink> sink = custom_sink();
  lock.unlock();
  if (sink) return (*sink)(level, printable_lines(text));
  write_to_stderr(fmt::format("rallypoint: {}{}\n", prefix(level), printable_lines(text)));
} catch (...) {  // NOLINT(bugprone-empty-catch): a sink that throws has nowhere to be reported.
}

void Logger::write(LogLevel level, std::string_view text) const noexcept {
  if (level >= threshold) emit(queue, level, text, true);
}

void Logger::print(std::string_view text) const noexcept {
  if (threshold != LogLevel::off) emit(queue, LogLevel::info, text, false);
}

}  // namespace rallypoint::detail

namespace rallypoint {

void set_log_sink(LogSink sink) {
  auto replacement = sink ? std::make_shared<const LogSink>(std::move(sink)) : nullptr;
  const std::lock_guard lock(detail::fork_mutex());
  detail::custom_sink().swap(replacement);
}

}  // namespace rallypoint
