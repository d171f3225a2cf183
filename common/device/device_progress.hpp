#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/field_list.hpp"

namespace rallypoint::detail {

struct DeviceCallSummary {
  /// From 1 in each generation, apart from the host calls' numbers.
  std::uint64_t number = 0;
  /// A hash of this call's signature and of all those before it.
  std::uint64_t history = 0;
  std::string description{};

  RP_FIELDS(number, history, description)
};

/// How far a rank has come with its device calls in this generation, as it tells the tracker.
struct DeviceProgress {
  std::uint64_t entered = 0;
  std::uint64_t completed = 0;
  /// A few calls around the oldest that is incomplete, and the newest, in order. Synchronized calls are left out.
  std::vector<DeviceCallSummary> calls{};

  RP_FIELDS(entered, completed, calls)

  /// Whether a device call has yet to launch or to complete, which it never may if the ranks' calls differ.
  [[nodiscard]] bool is_waiting() const { return completed < entered; }
};

}  // namespace rallypoint::detail
