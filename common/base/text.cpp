#include "common/base/text.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace rallypoint::detail {
namespace {

bool is_digit(char character) { return character >= '0' && character <= '9'; }
bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80U; }

/// The length of the harmless character that starts `text`, or 0 if there is none.
std::size_t printable_prefix(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead == '\t' || (lead >= ' ' && lead != 0x7f) ? 1 : 0;
  const std::size_t length = 2U + (lead >= 0xe0 ? 1U : 0U) + (lead >= 0xf0 ? 1U : 0U);
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if (!continues_character(byte)) return 0;
    code = code << 6U | (static_cast<unsigned char>(byte) & 0x3fU);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool invalid = overlong || (code >= 0xd800 && code <= 0xdfff) || code > 0x10ffff;
  const bool reorders_text = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return invalid || reorders_text || code < 0xa0 ? 0 : length;
}

/// Removes the digits that start `text`, and returns them without leading zeros.
std::string_view take_number(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits.substr(std::min(digits.find_first_not_of('0'), digits.size()));
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view space = " \t\r\n\v\f";
  const std::size_t first = text.find_first_not_of(space);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(space) - first + 1);
}

std::string printable_lines(std::string_view text) {
  while (text.ends_with('\n')) text.remove_suffix(1);
  std::string result;
  for (std::size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    result += printable(text.substr(0, end)) + '\n';
    text.remove_prefix(end + 1);
    if (!text.starts_with("  ")) result += "  ";
  }
  return result + printable(text);
}

std::string in_quotes(std::string_view text) { return '"' + printable(text) + '"'; }

std::string shortened(std::string_view text, std::size_t limit) {
  constexpr std::string_view ellipsis = "...";
  if (text.size() <= limit) return std::string(text);
  std::size_t end = limit - std::min(limit, ellipsis.size());
  while (end > 0 && continues_character(text[end])) --end;
  return std::string(text.substr(0, end)).append(ellipsis);
}

bool natural_less(std::string_view left, std::string_view right) {
  std::string_view left_rest = left;
  std::string_view right_rest = right;
  while (!left_rest.empty() && !right_rest.empty()) {
    if (is_digit(left_rest[0]) && is_digit(right_rest[0])) {
      const std::string_view left_number = take_number(left_rest);
      const std::string_view right_number = take_number(right_rest);
      if (left_number.size() != right_number.size()) return left_number.size() < right_number.size();
      if (left_number != right_number) return left_number < right_number;
    } else {
      if (left_rest[0] != right_rest[0]) return left_rest < right_rest;
      left_rest.remove_prefix(1);
      right_rest.remove_prefix(1);
    }
  }
  return left_rest.empty() && right_rest.empty() ? left < right : left_rest.empty();
}

std::string describe_numbers(std::span<const int> numbers) {
  constexpr int most_runs = 12;
  std::string text;
  std::size_t first = 0;
  for (int run = 0; run < most_runs && first < numbers.size(); ++run) {
    std::size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += fmt::format("{}{}", run == 0 ? "" : ", ", numbers[first]);
    if (last > first) text += fmt::format("-{}", numbers[last]);
    first = last + 1;
  }
  return first == numbers.size() ? text : fmt::format("{} and {} more", text, numbers.size() - first);
}

}  // namespace rallypoint::detail

std::string rallypoint::printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = detail::printable_prefix(text);
    if (length == 0) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    result += text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}
