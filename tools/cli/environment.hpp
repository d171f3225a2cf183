#pragma once

#include <rallypoint/tracker_settings.hpp>

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace rallypoint::cli {

using Environment = std::map<std::string, std::string>;

/// Set by the Python package's `rallypoint` command, to the interpreter that it is installed in.
constexpr const char* own_python_variable = "RALLYPOINT_COMMAND_PYTHON";

/// This process's variable, without surrounding white space. An empty one counts as unset.
std::optional<std::string> variable(const char* name);
/// The same for a count or an index; anything else in it is a usage error.
std::optional<int> number_variable(const char* name);

/// The number that `text` is, if it is one in plain digits.
std::optional<int> whole_number(std::string_view text);
/// The number of a task that `run` has named, if `task_id` is one.
std::optional<int> task_number(std::string_view task_id, int workers);

/// Whether the user chose the job's token, rather than leaving it to the tracker.
bool token_is_given(const TrackerSettings& settings);

/// This process's environment plus `job`, without what tells of an outer job's tracker, size or task.
Environment environment_for_children(const Environment& job);

}  // namespace rallypoint::cli
