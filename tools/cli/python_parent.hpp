#pragma once

#include <string_view>

#include "commands.hpp"

/// `run` as the Python package drives it, through the socket `RunOptions::parent`. The parent sends the tracker's
/// settings, as names and values that each end in a zero byte, and closes its side. It then gets messages: a kind, a
/// space, the text's length, a line break and the text.
///
///     debug, info, warning, error   A message of the log.
///     status                        The tracker's status, once the workers have ended.
///     report                        A line of the account of a failure.
///     end                           The last message. Its text is the error code if the job could not be run.
namespace rallypoint::cli {

/// Like `run`, but this process also ends when its parent does.
int run_for_parent(const RunOptions& options);
/// Safe from any thread.
void tell_parent(int socket, std::string_view kind, std::string_view text);

}  // namespace rallypoint::cli
