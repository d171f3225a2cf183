#pragma once

#include <rallypoint/log.hpp>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace rallypoint::cli {

constexpr int exit_success = 0;
constexpr int exit_job_failed = 1;
constexpr int exit_wrong_usage = 2;

/// The command line, or the environment it relies on, asks for something impossible.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Who writes to stdout or stderr. Without a prefix, a worker's bytes pass as they are.
struct Author {
  /// 0 is the command itself.
  int id = 0;
  std::string prefix{};
};

/// As `write_all`, with the prefix before each line. No other thread's text comes in between, as it could whenever the
/// reader is slow, and a line that another author has left unfinished is ended first.
bool write_output(int descriptor, const Author& author, std::string_view text);
/// Ends the line that this author has left unfinished, if any.
void end_line(int descriptor, const Author& author);
/// 0 or 1. It is the same for stdout and stderr if they lead to the same file or terminal.
std::size_t place_of(int descriptor);
/// Makes the library's log go through `write_output`.
void share_output_with_log();

/// Writes a line of the command's own to stderr.
void say(std::string_view message);
/// Writes the command's result to stdout, and throws if it cannot.
void show(std::string_view text);

/// `printable`, but it keeps the line breaks.
std::string printable_keeping_newlines(const std::string& text);
/// Such as "8 B" or "1.5 MiB".
std::string describe_size(std::uint64_t bytes);

using Row = std::vector<std::string>;
/// Lines with aligned columns. There must be a row, and all must be equally long.
std::string as_table(const std::vector<Row>& rows);

}  // namespace rallypoint::cli
