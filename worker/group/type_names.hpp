#pragma once

#include <rallypoint/types.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace rallypoint::detail {

/// FNV-1a, which is the quickest on a few letters. Never 0.
constexpr std::uint64_t hash_name(std::string_view name) {
  std::uint64_t hash = 0xcbf29ce484222325U;
  for (const char letter : name) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3U;
  return std::max<std::uint64_t>(hash, 1);
}

inline std::optional<DataType> number_type_hashed_as(std::uint64_t hash) {
  static const auto hashes = [] {
    std::array<std::uint64_t, static_cast<int>(DataType::bfloat16) + 1> all{};
    for (int number = 0; std::uint64_t& each : all) each = hash_name(to_string(DataType{number++}));
    return all;
  }();
  const auto* const found = std::ranges::find(hashes, hash);
  return found == hashes.end() ? std::nullopt : std::optional(static_cast<DataType>(found - hashes.begin()));
}

}  // namespace rallypoint::detail
