#include "common/settings/setting.hpp"

#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace rallypoint::detail {

std::size_t edit_distance(std::string_view left, std::string_view right) {
  std::vector<std::size_t> costs(right.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char character : left) {
    std::size_t diagonal = costs[0]++;
    for (std::size_t index = 1; index < costs.size(); ++index) {
      const std::size_t replaced = diagonal + (character == right[index - 1] ? 0 : 1);
      diagonal = costs[index];
      costs[index] = std::min({replaced, costs[index] + 1, costs[index - 1] + 1});
    }
  }
  return costs.back();
}

std::string misspelt_variable_for(const Setting& setting, const SettingsTable& table) {
  constexpr std::string_view prefix = "RALLYPOINT_";
  if (setting.is_set() || !setting.has_variable) return {};
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with(prefix)) continue;
    const std::string_view variable = text.substr(0, text.find('='));
    const std::string_view name = variable.substr(prefix.size());
    const std::size_t most_edits = name.size() > 5 ? 2 : 1;
    // Every worker does this for every setting as it starts, so the cheapest test comes first.
    if (std::max(name.size(), setting.name.size()) - std::min(name.size(), setting.name.size()) > most_edits) continue;
    if (edit_distance(name, upper_case(setting.name)) > most_edits) continue;
    const auto is_named = [&](const Setting& row) { return upper_case(row.name) == name; };
    // Kubernetes sets RALLYPOINT_PORT for a Service named rallypoint.
    if (name != "PORT" && std::ranges::none_of(table.rows, is_named)) return std::string(variable);
  }
  return {};
}

}  // namespace rallypoint::detail
