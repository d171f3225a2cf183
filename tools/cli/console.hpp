#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace rallypoint::cli {

constexpr int exit_success = 0;
constexpr int exit_job_failed = 1;
constexpr int exit_wrong_usage = 2;

/// The command line, or the environment it relies on, asks for something impossible.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// As `write_all`, but no other thread's lines come in between, as they could whenever the reader is slow.
bool write_lines(int descriptor, std::string_view lines);
/// Makes the library's log go through `write_lines`.
void share_output_with_log();

/// Writes a line of the command's own to stderr.
void say(std::string_view message);
/// Writes the command's result to stdout, and throws if it cannot.
void show(std::string_view text);

/// Text from elsewhere with its control characters escaped, so that a terminal shows it and does not obey it.
std::string harmless(std::string_view text);
/// The same, but it keeps its line breaks.
std::string harmless_lines(const std::string& text);
/// Such as "8 B" or "1.5 MiB".
std::string describe_size(std::uint64_t bytes);

}  // namespace rallypoint::cli
