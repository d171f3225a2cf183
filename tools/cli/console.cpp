#include "console.hpp"

#include <fmt/format.h>
#include <unistd.h>
#include <rallypoint/log.hpp>

#include <mutex>
#include <sstream>

#include "posix.hpp"

namespace rallypoint::cli {

bool write_lines(int descriptor, std::string_view lines) {
  // One for both streams, which are often the same pipe.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return write_all(descriptor, lines);
}

void share_output_with_log() {
  set_log_sink([](LogLevel level, std::string_view text) {
    const char* const severity = level == LogLevel::error ? "error: " : "warning: ";
    say(fmt::format("{}{}", level >= LogLevel::warning ? severity : "", text));
  });
}

void say(std::string_view message) { write_lines(STDERR_FILENO, fmt::format("rallypoint: {}\n", message)); }

void show(std::string_view text) {
  if (!write_all(STDOUT_FILENO, text)) throw_errno("cannot write to standard output");
}

std::string harmless(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    // UTF-8 spells the second block of control characters C2 80 to C2 9F.
    const bool high_control = byte == 0xc2 && i + 1 < text.size() && static_cast<unsigned char>(text[i + 1]) < 0xa0;
    if (high_control) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[++i]));
    } else if (byte < 0x20 || byte == 0x7f) {
      result += fmt::format("\\x{:02x}", byte);
    } else {
      result += text[i];
    }
  }
  return result;
}

std::string harmless_lines(const std::string& text) {
  std::istringstream lines(text);
  std::string result;
  for (std::string line; std::getline(lines, line);) result += (result.empty() ? "" : "\n") + harmless(line);
  return result;
}

std::string describe_size(std::uint64_t bytes) {
  auto amount = static_cast<double>(bytes);
  for (const char* unit : {"B", "KiB", "MiB", "GiB"}) {
    if (amount < 1024) return fmt::format("{:.4g} {}", amount, unit);
    amount /= 1024;
  }
  return fmt::format("{:.4g} TiB", amount);
}

}  // namespace rallypoint::cli
