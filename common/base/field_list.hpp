#pragma once

#include <string_view>
#include <tuple>

/// Lists the members of a struct that travel as JSON, under their own names (see common/protocol/json_fields.hpp).
#define RP_FIELDS(...)                                          \
  static constexpr std::string_view field_names = #__VA_ARGS__; \
  auto fields() { return std::tie(__VA_ARGS__); }               \
  auto fields() const { return std::tie(__VA_ARGS__); }

/// The same, for a struct that is sent often: members that have their default values are left out.
#define RP_SPARSE_FIELDS(...)             \
  static constexpr bool is_sparse = true; \
  RP_FIELDS(__VA_ARGS__)
