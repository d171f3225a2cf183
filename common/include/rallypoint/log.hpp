#pragma once

#include <rallypoint/export.h>

#include <functional>
#include <string>
#include <string_view>

namespace rallypoint {
inline namespace RP_RELEASE_NAMESPACE {

enum class LogLevel { debug = 0, info = 1, warning = 2, error = 3, off = 4 };

/// Receives each message, without a final newline and with control characters escaped. It is called from the
/// library's own threads too, possibly from several at once, and should not block.
using LogSink = std::function<void(LogLevel, std::string_view)>;

}  // namespace RP_RELEASE_NAMESPACE

/// Replaces the process's sink. An empty one restores the default, which writes to stderr.
RP_API void set_log_sink(LogSink sink);

/// Text that a terminal will show and not obey: control characters, and bytes that are not UTF-8, become `\xNN`.
/// Tabs stay.
RP_API std::string printable(std::string_view text);

}  // namespace rallypoint
