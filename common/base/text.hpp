#pragma once

#include <rallypoint/log.hpp>

#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace rallypoint::detail {

std::string_view trim(std::string_view text);

/// Nothing, unless all of `text` is such a number.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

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
