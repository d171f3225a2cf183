#pragma once

#include <rallypoint/types.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace rallypoint::detail {

/// Never 0. Every call hashes a name such as "float32", so those take no loop.
inline std::uint64_t hash_name(std::string_view name) {
  std::uint64_t hash = 0xcbf29ce484222325U;
  if (name.size() >= 4 && name.size() <= 8) {
    std::array<std::uint32_t, 2> ends{};
    std::memcpy(ends.data(), name.data(), 4);
    std::memcpy(&ends[1], name.data() + name.size() - 4, 4);
    hash = (std::uint64_t{ends[0]} << 32U | ends[1]) * 0x9e3779b97f4a7c15U + name.size();
  } else {
    for (const char letter : name) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3U;  // FNV-1a
  }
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
