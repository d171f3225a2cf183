#pragma once

#include <rallypoint/log.hpp>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace rallypoint::detail {

std::string_view trim(std::string_view text);

/// `printable` for text of several lines. Later lines are indented, so that none can pass for a message of ours.
std::string printable_lines(std::string_view text);

/// `printable(text)` in double quotes.
std::string in_quotes(std::string_view text);

/// At most `limit` bytes of `text`, ending in "..." where it was cut.
std::string shortened(std::string_view text, std::size_t limit);

/// Orders runs of digits by value, so "2" comes before "10".
bool natural_less(std::string_view left, std::string_view right);

/// Ascending numbers as "0-3, 7, 9-10", cut short after a few runs.
std::string describe_numbers(std::span<const int> numbers);

}  // namespace rallypoint::detail
