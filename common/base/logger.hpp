#pragma once

#include <rallypoint/log.hpp>

#include <string_view>

namespace rallypoint::detail {

class LogQueue;

/// One tracker's or worker's filter in front of the process's sink.
struct Logger {
  LogLevel threshold = LogLevel::warning;
  /// Without one, lines are written by the thread that logs them.
  LogQueue* queue = nullptr;

  void write(LogLevel level, std::string_view text) const noexcept;
  void debug(std::string_view text) const noexcept { write(LogLevel::debug, text); }
  void info(std::string_view text) const noexcept { write(LogLevel::info, text); }
  void warning(std::string_view text) const noexcept { write(LogLevel::warning, text); }
  void error(std::string_view text) const noexcept { write(LogLevel::error, text); }
  /// A worker's `print`: asked for by name, so only `off` silences it, and it is never dropped.
  void print(std::string_view text) const noexcept;
};

/// Blocks for as long as the sink does.
void write_to_sink(LogLevel level, std::string_view text) noexcept;

}  // namespace rallypoint::detail
