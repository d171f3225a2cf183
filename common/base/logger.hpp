#pragma once

#include <rallypoint/log.hpp>

#include <string_view>

namespace rallypoint {

/// One tracker's or worker's filter in front of the process's sink.
struct Logger {
  LogLevel threshold = LogLevel::warning;

  void write(LogLevel level, std::string_view text) const noexcept;
  void debug(std::string_view text) const noexcept { write(LogLevel::debug, text); }
  void info(std::string_view text) const noexcept { write(LogLevel::info, text); }
  void warning(std::string_view text) const noexcept { write(LogLevel::warning, text); }
  void error(std::string_view text) const noexcept { write(LogLevel::error, text); }
  /// A worker's `print`: asked for by name, so only `off` silences it.
  void print(std::string_view text) const noexcept;
};

}  // namespace rallypoint
