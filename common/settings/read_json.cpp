#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "common/settings/setting.hpp"

namespace rallypoint::detail {
namespace {

using Json = nlohmann::json;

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
  const std::string advice = 2 * least < wanted.size() ? fmt::format("the nearest is {}", nearest)
                                                       : "a tracker and a worker each have settings of their own";
  reject_argument(fmt::format("there is no setting {}; {}", in_quotes(shortened(key, 80)), advice));
}

Json parse_object(const SettingsTable& table, std::string_view text) {
  std::set<std::string> seen;
  // A parsed object would have kept only the last of two equal keys.
  const auto inspect = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > limits::json_nesting) reject_argument("the settings are nested too deeply; give a flat JSON object");
    if (event != Json::parse_event_t::key || depth != 1) return true;
    const auto& key = parsed.get_ref<const std::string&>();
    expect_known(table, key);
    if (!seen.insert(plain_key(key)).second) reject_argument(fmt::format("{} is given twice; keep one", trim(key)));
    return true;
  };
  // The parser's own messages quote the input, which may hold the token.
  try {
    Json object = Json::parse(text, inspect);
    if (object.is_object()) return object;
    reject_argument(fmt::format("the settings are a JSON {}; expected an object", object.type_name()));
  } catch (const Json::parse_error& error) {
    reject_argument(
        fmt::format(R"(the settings are not valid JSON at byte {}; expected UTF-8 such as {{"name": 1}})", error.byte));
  } catch (const Json::out_of_range&) {
    reject_argument("the settings hold a number that is too large");
  }
}

void store(Setting& row, const std::string& key, const Json& value) {
  auto* const* const list = std::get_if<std::optional<std::vector<std::string>>*>(&row.member);
  if (value.is_null()) return;
  if (value.is_string()) return row.assign(value.get_ref<const std::string&>(), Origin::given, key);
  const bool takes_text = list != nullptr || std::holds_alternative<std::optional<std::string>*>(row.member);
  if (value.is_number() || (value.is_boolean() && !takes_text)) return row.assign(value.dump(), Origin::given, key);
  if (list == nullptr || !value.is_array() || !std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_string))) {
    reject_argument(fmt::format("{} is a JSON {}; expected {}", key, value.type_name(),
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

}  // namespace rallypoint::detail
