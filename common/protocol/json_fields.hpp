#pragma once

#include <nlohmann/json.hpp>
#include <rallypoint/error.hpp>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "common/base/limits.hpp"
#include "common/base/time.hpp"

/// JSON for structs that list their members with RP_FIELDS. Durations are seconds, enums are numbers, and an empty
/// optional is left out. In reading, unknown keys are ignored, missing ones keep their defaults, and a value of the
/// wrong type or range throws a std::exception.
namespace rallypoint::detail::json_fields {

using Json = nlohmann::json;

template <class T>
concept Record = requires { T::field_names; };

template <class T>
inline constexpr bool is_optional = false;
template <class T>
inline constexpr bool is_optional<std::optional<T>> = true;
template <class T>
inline constexpr bool is_vector = false;
template <class T>
inline constexpr bool is_vector<std::vector<T>> = true;

/// For text from outside, which must not be able to make us recurse without end.
inline Json parse_shallow(std::string_view text) {
  return Json::parse(text, [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > limits::json_nesting) throw std::invalid_argument("a frame is nested too deeply");
    return true;
  });
}

/// Removes the first name from "a, b, c", and returns it.
inline std::string_view take_name(std::string_view& names) {
  const std::string_view name = names.substr(0, names.find(','));
  names.remove_prefix(std::min(names.size(), name.size() + 2));
  return name;
}

template <class T>
bool is_default(const T& value, const T& preset) {
  if constexpr (Record<T>) {
    const auto compare = [&](const auto&... field) {
      return std::apply([&](const auto&... other) { return (is_default(field, other) && ...); }, preset.fields());
    };
    return std::apply(compare, value.fields());
  } else if constexpr (is_optional<T>) {
    return !value;
  } else if constexpr (is_vector<T>) {
    return value.empty() && preset.empty();
  } else {
    return value == preset;
  }
}

template <class T>
Json write(const T& value) {
  if constexpr (requires { T::is_sparse; }) {
    Json object = Json::object();
    std::string_view names = T::field_names;
    const auto add = [&](const auto& field, const auto& preset) {
      const std::string_view name = take_name(names);
      if (!is_default(field, preset)) object.emplace(name, write(field));
    };
    const T presets{};
    const auto add_all = [&](const auto&... field) {
      std::apply([&](const auto&... preset) { (add(field, preset), ...); }, presets.fields());
    };
    std::apply(add_all, value.fields());
    return object;
  } else if constexpr (Record<T>) {
    Json object = Json::object();
    std::string_view names = T::field_names;
    const auto add = [&](Json field) {
      const std::string_view name = take_name(names);
      if (!field.is_null()) object.emplace(name, std::move(field));
    };
    std::apply([&](const auto&... field) { (add(write(field)), ...); }, value.fields());
    return object;
  } else if constexpr (is_optional<T>) {
    return value ? write(*value) : Json();
  } else if constexpr (is_vector<T>) {
    Json array = Json::array();
    for (const auto& element : value) array.push_back(write(element));
    return array;
  } else if constexpr (std::is_same_v<T, Duration>) {
    return Seconds(value).count();
  } else {
    return value;
  }
}

template <class Integer>
Integer read_integer(const Json& json) {
  const bool fits = json.is_number_unsigned()
                        ? std::in_range<Integer>(json.get<std::uint64_t>())
                        : json.is_number_integer() && std::in_range<Integer>(json.get<std::int64_t>());
  if (!fits) throw std::out_of_range("not an integer in range");
  return json.get<Integer>();
}

template <class T>
void read(const Json& json, T& value) {
  if constexpr (Record<T>) {
    if (!json.is_object()) throw std::invalid_argument("not an object");
    std::string_view names = T::field_names;
    const auto take = [&](auto& field) {
      if (const auto found = json.find(take_name(names)); found != json.end()) read(*found, field);
    };
    std::apply([&](auto&... field) { (take(field), ...); }, value.fields());
  } else if constexpr (is_optional<T>) {
    if (json.is_null()) return;
    value = typename T::value_type{};
    read(json, *value);
  } else if constexpr (is_vector<T>) {
    value.clear();
    for (const Json& element : json.get_ref<const Json::array_t&>()) read(element, value.emplace_back());
  } else if constexpr (std::is_same_v<T, Duration>) {
    value = std::chrono::round<Duration>(std::clamp<Seconds>(Seconds(json.get<double>()), {}, forever));
  } else if constexpr (std::is_enum_v<T>) {
    value = static_cast<T>(read_integer<std::underlying_type_t<T>>(json));
    // Later releases may add codes, but a C caller would take 0 for success.
    if (std::is_same_v<T, ErrorCode> && value <= T{}) throw std::out_of_range("not an error code");
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    value = read_integer<T>(json);
  } else {
    json.get_to(value);
  }
}

}  // namespace rallypoint::detail::json_fields
