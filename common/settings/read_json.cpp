#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "common/settings/setting.hpp"

namespace rallypoint {
namespace {

using Json = nlohmann::json;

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

std::vector<std::string_view> keys_of(const Setting& row) {
  std::vector<std::string_view> keys{row.name};
  keys.insert(keys.end(), row.aliases.begin(), row.aliases.end());
  return keys;
}

std::string plain_key(std::string_view key) { return upper_case(trim(key)); }

void expect_known(const SettingsTable& table, std::string_view key) {
  const std::string wanted = shortened(plain_key(key), 80);
  std::string_view nearest;
  std::size_t least = std::string::npos;
  for (const Setting& row : table.rows) {
    for (const std::string_view known : keys_of(row)) {
      const std::size_t distance = edit_distance(wanted, upper_case(known));
      if (distance == 0) return;
      if (distance < least) nearest = known;
      least = std::min(least, distance);
    }
  }
  reject_setting(fmt::format("there is no setting {}; the nearest is {}", in_quotes(shortened(key, 80)), nearest));
}

Json parse_object(const SettingsTable& table, std::string_view text) {
  std::set<std::string> seen;
  // A parsed object would have kept only the last of two equal keys.
  const auto inspect = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > limits::json_nesting) reject_setting("the settings are nested too deeply; give a flat JSON object");
    if (event != Json::parse_event_t::key || depth != 1) return true;
    const auto& key = parsed.get_ref<const std::string&>();
    expect_known(table, key);
    if (!seen.insert(plain_key(key)).second) reject_setting(fmt::format("{} is given twice; keep one", trim(key)));
    return true;
  };
  // The parser's own messages quote the input, which may hold the token.
  try {
    Json object = Json::parse(text, inspect);
    if (object.is_object()) return object;
    reject_setting(fmt::format("the settings are a JSON {}; expected an object", object.type_name()));
  } catch (const Json::parse_error& error) {
    reject_setting(
        fmt::format(R"(the settings are not valid JSON at byte {}; expected UTF-8 such as {{"name": 1}})", error.byte));
  } catch (const Json::out_of_range&) {
    reject_setting("the settings hold a number that is too large");
  }
}

void store(Setting& row, const std::string& key, const Json& value) {
  auto* const* const list = std::get_if<std::optional<std::vector<std::string>>*>(&row.member);
  if (value.is_null()) return;
  if (value.is_string()) return row.assign(value.get_ref<const std::string&>(), Origin::given, key);
  const bool takes_text = list != nullptr || std::holds_alternative<std::optional<std::string>*>(row.member);
  if (value.is_number() || (value.is_boolean() && !takes_text)) return row.assign(value.dump(), Origin::given, key);
  if (list == nullptr || !value.is_array() || !std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_string))) {
    reject_setting(fmt::format("{} is a JSON {}; expected {}", key, value.type_name(),
                               list != nullptr ? "a list of strings" : "a string or a number"));
  }
  **list = value.get<std::vector<std::string>>();
}

}  // namespace

void SettingsTable::read_json(std::string_view json) {
  if (trim(json).empty()) return;
  const Json object = parse_object(*this, json);
  for (Setting& row : rows) {
    for (const std::string_view known : keys_of(row)) {
      for (auto entry = object.begin(); entry != object.end() && !row.is_set(); ++entry) {
        if (plain_key(entry.key()) == upper_case(known)) store(row, std::string(trim(entry.key())), entry.value());
      }
    }
  }
}

}  // namespace rallypoint
