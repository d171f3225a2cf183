#include "last_lines.hpp"

#include <unistd.h>

#include <algorithm>

namespace rallypoint::cli {
namespace {

constexpr std::size_t most_last_bytes = 4096;
constexpr int most_last_lines = 20;

std::string_view last_bytes(std::string_view text) {
  return text.substr(text.size() - std::min(text.size(), most_last_bytes));
}

}  // namespace

void LastLines::add(int destination, std::string_view text) {
  End& end = destination == STDERR_FILENO ? errors_ : output_;
  if (end.text.size() > 2 * most_last_bytes) end.text.erase(0, end.text.size() - most_last_bytes);
  end.text += last_bytes(text);
  end.written = Clock::now();
}

std::string_view LastLines::chosen() const {
  // A program flushes stdout as it exits, after the message that matters.
  const bool has_errors = !errors_.text.empty() && errors_.written + std::chrono::seconds(2) > output_.written;
  const std::string_view text = last_bytes(has_errors ? errors_.text : output_.text);
  std::size_t start = text.size() - (text.ends_with('\n') ? 1 : 0);
  for (int lines = 0; lines < most_last_lines; ++lines) {
    if (start == 0) return text;
    start = text.rfind('\n', start - 1);
    if (start == std::string_view::npos) return text;
  }
  return text.substr(start + 1);
}

std::vector<std::string> LastLines::get() const {
  std::vector<std::string> lines;
  for (std::string_view rest = chosen(); !rest.empty();) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    line = line.substr(0, line.find_last_not_of('\r') + 1);
    lines.emplace_back(line.substr(line.rfind('\r') + 1));
  }
  return lines;
}

}  // namespace rallypoint::cli
