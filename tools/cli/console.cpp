#include "console.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <sstream>

#include "posix.hpp"

namespace rallypoint::cli {

namespace {

struct LastWrite {
  int author = 0;
  char byte = '\n';
};

// One for both streams, which are often the same pipe.
std::mutex output_mutex;
std::array<LastWrite, 2> last_writes;

/// A progress bar's lone carriage return also starts a line.
void append_with_prefix(std::string& result, std::string_view prefix, char before, std::string_view text) {
  const bool has_return = text.find('\r') != std::string_view::npos;
  while (!text.empty()) {
    if (before == '\n' || (before == '\r' && text.front() != '\n')) result += prefix;
    const std::size_t end = has_return ? text.find_first_of("\r\n") : text.find('\n');
    const std::string_view line = text.substr(0, std::min(end, text.size() - 1) + 1);
    result += line;
    before = line.back();
    text.remove_prefix(line.size());
  }
}

}  // namespace

bool write_output(int descriptor, const Author& author, std::string_view text) {
  if (text.empty()) return true;
  const std::scoped_lock lock(output_mutex);
  const LastWrite last = std::exchange(last_writes.at(place_of(descriptor)), {author.id, text.back()});
  if (author.id != 0 && author.prefix.empty()) return write_all(descriptor, text);
  const bool goes_on = last.author == author.id;
  std::string result = goes_on || last.byte == '\n' ? "" : "\n";
  append_with_prefix(result, author.prefix, goes_on ? last.byte : '\n', text);
  return write_all(descriptor, result);
}

void end_line(int descriptor, const Author& author) {
  const std::scoped_lock lock(output_mutex);
  LastWrite& last = last_writes.at(place_of(descriptor));
  if (last.author != author.id || author.prefix.empty()) return;
  if (std::exchange(last.byte, '\n') != '\n') write_all(descriptor, "\n");
}

std::size_t place_of(int descriptor) {
  static const bool are_same = [] {
    struct stat output{};
    struct stat errors{};
    return fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &errors) == 0 && output.st_dev == errors.st_dev &&
           output.st_ino == errors.st_ino;
  }();
  return descriptor == STDERR_FILENO && !are_same ? 1 : 0;
}

void share_output_with_log() {
  set_log_sink([](LogLevel level, std::string_view text) {
    const char* const severity = level == LogLevel::error ? "error: " : "warning: ";
    say(fmt::format("{}{}", level >= LogLevel::warning ? severity : "", text));
  });
}

void say(std::string_view message) { write_output(STDERR_FILENO, {}, fmt::format("rallypoint: {}\n", message)); }

void show(std::string_view text) {
  if (!write_all(STDOUT_FILENO, text)) throw_errno("cannot write to standard output");
}

std::string printable_keeping_newlines(const std::string& text) {
  std::istringstream lines(text);
  std::string result;
  for (std::string line; std::getline(lines, line);) result += (result.empty() ? "" : "\n") + printable(line);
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

std::string as_table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) table += fmt::format("{:{}}  ", row[i], widths[i]);
    table += row.back() + "\n";
  }
  return table;
}

}  // namespace rallypoint::cli
