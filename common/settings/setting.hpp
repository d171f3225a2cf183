#pragma once

#include <rallypoint/log.hpp>
#include <rallypoint/types.hpp>

#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/base/failure.hpp"

namespace rallypoint::detail {

/// Where a value came from, strongest first.
enum class Origin { given, variable, alias, nowhere };

/// One row of a settings table, tied to the member of a settings struct that holds its value.
struct Setting {
  using Field = std::variant<std::optional<std::string>*, std::optional<int>*, std::optional<bool>*,
                             std::optional<Seconds>*, std::optional<std::vector<std::string>>*>;

  std::string_view name{};
  Field member{};
  /// Other JSON keys and variables for it, in upper case, strongest first.
  std::vector<std::string_view> aliases{};
  /// The default, as a user would write it.
  std::string_view fallback{};
  /// If there are any, the value must be one of them.
  std::vector<std::string_view> choices{};
  /// Bounds on a whole number. `most` also bounds the bytes of a text.
  int least = 0;
  int most = std::numeric_limits<int>::max();
  /// The whole number may be `auto`, which the member holds as 0.
  bool has_auto = false;
  /// No message may show its value.
  bool secret = false;
  /// Whether RALLYPOINT_<NAME> sets it.
  bool has_variable = true;
  /// For a setting that is also a flag. `value` is what the help calls a text or a whole number.
  struct {
    std::string_view section, value, help;
  } flag{};

  Origin origin = Origin::nowhere;
  /// What messages call the value: the key or the variable that gave it.
  std::string source{name};

  /// Checks `text` and stores its value. Blank text changes nothing.
  void assign(std::string_view text, Origin from, std::string_view from_name);
  /// Checks what the struct holds, and if that is nothing, turns to the environment and then to the default.
  void complete();
  [[nodiscard]] bool is_set() const { return origin != Origin::nowhere; }
};

struct SettingsTable {
  std::vector<Setting> rows;

  /// Stores the members of a JSON object.
  void read_json(std::string_view json);
  void complete();
  /// The row that is tied to `member`.
  [[nodiscard]] const Setting& of(Setting::Field member) const;
};

/// A variable's trimmed value; empty if it is unset.
std::string environment_text(std::string_view variable);

/// Also takes "+4" and "4.0", as programs that know only floats write them.
std::optional<int> to_whole_number(std::string_view text);

std::string upper_case(std::string_view text);

// In spelling.cpp.
std::size_t edit_distance(std::string_view left, std::string_view right);
/// A variable whose name is nearly that of a setting which is unset; empty if there is none.
std::string misspelt_variable_for(const Setting& setting, const SettingsTable& table);

Setting log_level_setting(std::optional<std::string>& member);
LogLevel to_log_level(std::string_view choice);

}  // namespace rallypoint::detail
