#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/failure.hpp"

/// How a rank that fails tells its peers why, so that they need no tracker to know.
namespace rallypoint::detail {

inline constexpr std::size_t most_cause_bytes = 64U << 10U;

/// Shortens the texts as needed to stay within `most_cause_bytes`.
std::string encode_cause(Failure cause);
std::optional<Failure> decode_cause(std::string_view text);

}  // namespace rallypoint::detail
