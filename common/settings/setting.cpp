#include "common/settings/setting.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

using Names = std::vector<std::string>;

/// In the order of LogLevel.
constexpr std::array<std::string_view, 5> log_level_names{"debug", "info", "warning", "error", "off"};

std::optional<double> to_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  const std::optional<double> number = parse_number<double>(text);
  return number && !std::isnan(*number) ? number : std::nullopt;
}

bool is_choice(std::string_view text, std::string_view choice) {
  std::string spelled = upper_case(text);
  std::ranges::replace(spelled, '_', '-');
  return spelled == upper_case(choice);
}

/// Turns text into the value of one setting, whatever its type.
struct Parser {
  const Setting& setting;
  std::string_view text;

  [[noreturn]] void expected(std::string_view what) const {
    const std::string value = setting.secret ? "not valid" : in_quotes(shortened(text, 80));
    reject_argument(fmt::format("{} is {}; expected {}", setting.source, value, what));
  }

  void operator()(std::optional<std::string>* member) const {
    if (std::cmp_greater(text.size(), setting.most)) expected(fmt::format("at most {} bytes", setting.most));
    if (text.find('\0') != std::string_view::npos) expected("text without a NUL character");
    if (setting.secret && printable(text) != text) expected("one line of printable text");
    *member = setting.choices.empty() ? text : choice();
  }

  [[nodiscard]] std::string_view choice() const {
    std::string allowed;
    for (const std::string_view candidate : setting.choices) {
      if (is_choice(text, candidate)) return candidate;
      allowed += fmt::format("{}{}", allowed.empty() ? "" : ", ", candidate);
    }
    expected("one of " + allowed);
  }

  void operator()(std::optional<int>* member) const {
    const bool is_auto = setting.has_auto && is_choice(text, "auto");
    *member = is_auto ? 0 : to_whole_number(text);
    if (is_auto) return;
    if (!*member || **member < setting.least || **member > setting.most) {
      expected(fmt::format("{}a whole number from {} to {}", setting.has_auto ? "auto or " : "", setting.least,
                           setting.most));
    }
  }

  void operator()(std::optional<bool>* member) const {
    const auto spelled = [&](std::string_view word) { return is_choice(text, word); };
    *member = std::ranges::any_of(std::array{"true", "1", "yes", "on"}, spelled);
    if (!**member && std::ranges::none_of(std::array{"false", "0", "no", "off"}, spelled)) expected("true or false");
  }

  void operator()(std::optional<Seconds>* member) const {
    const std::optional<double> seconds = to_number(text);
    if (!seconds || *seconds < 0) expected("a number of seconds such as 30 or 0.5, or 0 for no limit");
    *member = Seconds(*seconds);
  }

  void operator()(std::optional<Names>* member) const {
    Names& names = member->emplace();
    for (std::size_t start = 0; start <= text.size();) {
      const std::size_t end = std::min(text.find(',', start), text.size());
      names.emplace_back(trim(text.substr(start, end - start)));
      start = end + 1;
    }
  }
};

std::string to_text(const std::string& value) { return value; }
std::string to_text(int value) { return std::to_string(value); }
std::string to_text(bool value) { return value ? "true" : "false"; }
std::string to_text(Seconds value) { return fmt::format("{}", value.count()); }

// A struct's values go through the parser too, so that they are trimmed and checked like any others.
template <class Value>
void check_given(Setting& setting, std::optional<Value>* member) {
  if (const std::optional<Value> value = std::exchange(*member, {})) {
    setting.assign(setting.has_auto && *value == Value{} ? "auto" : to_text(*value), Origin::given, setting.name);
  }
}

// A name in a list may hold a comma, so it must not be parsed again.
void check_given(Setting& setting, std::optional<Names>* member) {
  if (!*member || (*member)->empty()) return member->reset();
  for (std::string& name : **member) name = std::string(trim(name));
  setting.origin = Origin::given;
}

}  // namespace

void Setting::assign(std::string_view text, Origin from, std::string_view from_name) {
  text = trim(text);
  if (text.empty()) return;
  origin = from;
  source = from_name;
  std::visit(Parser{*this, text}, member);
}

void Setting::complete() {
  std::visit([this](auto* value) { check_given(*this, value); }, member);
  const std::string variable = "RALLYPOINT_" + upper_case(name);
  if (!is_set() && has_variable) assign(environment_text(variable), Origin::variable, variable);
  for (const std::string_view alias : aliases) {
    if (!is_set()) assign(environment_text(alias), Origin::alias, alias);
  }
  if (!is_set()) assign(fallback, Origin::nowhere, name);
}

void SettingsTable::complete() {
  for (Setting& row : rows) row.complete();
}

const Setting& SettingsTable::of(Setting::Field member) const {
  return *std::ranges::find(rows, member, &Setting::member);
}

std::string environment_text(std::string_view variable) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only against a concurrent setenv, which this library never calls.
  const char* const value = std::getenv(std::string(variable).c_str());
  const std::string_view text = value == nullptr ? "" : trim(value);
  // Kubernetes gives every pod NAME_PORT=tcp://ADDRESS:PORT for each Service of its namespace.
  const bool is_service_link =
      variable.ends_with("_PORT") && (text.starts_with("tcp://") || text.starts_with("udp://"));
  return std::string(is_service_link ? "" : text);
}

std::optional<int> to_whole_number(std::string_view text) {
  const std::optional<double> number = to_number(text);
  if (!number || *number != std::trunc(*number) || std::abs(*number) > std::numeric_limits<int>::max()) return {};
  return static_cast<int>(*number);
}

std::string upper_case(std::string_view text) {
  // Not std::toupper, which obeys the program's locale.
  std::string result(text);
  for (char& character : result) {
    if (character >= 'a' && character <= 'z') character = static_cast<char>(character - 'a' + 'A');
  }
  return result;
}

Setting log_level_setting(std::optional<std::string>& member) {
  return {.name = "log_level",
          .member = &member,
          .fallback = "warning",
          .choices = {log_level_names.begin(), log_level_names.end()}};
}

LogLevel to_log_level(std::string_view choice) {
  return static_cast<LogLevel>(std::ranges::find(log_level_names, choice) - log_level_names.begin());
}

}  // namespace rallypoint::detail
