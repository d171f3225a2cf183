#pragma once

#include <optional>
#include <string>

#include "common/settings/setting.hpp"

namespace rallypoint::detail {

Setting token_setting(std::optional<std::string>& member);

/// The token that the stronger of two completed settings gives; empty if neither is set.
std::string read_token(const Setting& token, const Setting& token_file);

}  // namespace rallypoint::detail
