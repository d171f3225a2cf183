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

/// Writes a line of the command's own to stderr.
void say(std::string_view message);
/// Writes the command's result to stdout, and throws if it cannot.
void show(std::string_view text);

/// Text from elsewhere with its control characters escaped, so that a terminal shows it and does not obey it.
std::string harmless(std::string_view text);
/// Such as "8 B" or "1.5 MiB".
std::string describe_size(std::uint64_t bytes);

}  // namespace rallypoint::cli
