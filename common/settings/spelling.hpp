#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "common/settings/setting.hpp"

namespace rallypoint::detail {

std::size_t edit_distance(std::string_view left, std::string_view right);

/// A variable whose name is nearly that of a setting which is unset; empty if there is none.
std::string misspelt_variable_for(const Setting& setting, const SettingsTable& table);

}  // namespace rallypoint::detail
