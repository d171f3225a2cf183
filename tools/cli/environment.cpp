#include "environment.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <string_view>

#include "console.hpp"

namespace rallypoint::cli {

std::optional<std::string> variable(const char* name) {
  constexpr std::string_view white_space = " \t\r\n";
  const char* const value = std::getenv(name);
  const std::string_view text = value == nullptr ? "" : value;
  const std::size_t first = text.find_first_not_of(white_space);
  if (first == std::string_view::npos) return {};
  return std::string(text.substr(first, text.find_last_not_of(white_space) + 1 - first));
}

std::optional<int> number_variable(const char* name) {
  const auto text = variable(name);
  if (!text) return {};
  int number = 0;
  const char* const end = text->data() + text->size();
  const auto parsed = std::from_chars(text->data(), end, number);
  if (parsed.ec != std::errc() || parsed.ptr != end || number < 0) {
    throw UsageError(fmt::format("{} is \"{}\", but should be a whole number", name, printable(*text)));
  }
  return number;
}

std::optional<int> whole_number(std::string_view text) {
  int number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number >= 0 && std::to_string(number) == text ? std::optional(number) : std::nullopt;
}

std::optional<int> task_number(std::string_view task_id, int workers) {
  const std::optional<int> number = whole_number(task_id);
  return number < workers ? number : std::nullopt;
}

bool token_is_given(const TrackerSettings& settings) {
  return settings.token_file || variable("RALLYPOINT_TOKEN") || variable("RALLYPOINT_TOKEN_FILE");
}

Environment environment_for_children(const Environment& job) {
  Environment result;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos) result.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  for (const char* name :
       {"RALLYPOINT_LAUNCHER", "RALLYPOINT_TASK_ID", "RALLYPOINT_LOCAL_RANK", "DMLC_TASK_ID", "RANK",
        "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "JOB_COMPLETION_INDEX", "DMLC_NUM_WORKER", "WORLD_SIZE",
        "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "RALLYPOINT_TRACKER", "RALLYPOINT_TOKEN",
        "RALLYPOINT_TOKEN_FILE", "RALLYPOINT_TORCH", own_python_variable}) {
    result.erase(name);
  }
  for (const auto& [name, value] : job) result[name] = value;
  return result;
}

}  // namespace rallypoint::cli
