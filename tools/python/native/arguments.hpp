#pragma once

#include <cstdint>
#include <optional>
#include <rallypoint/worker.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "view.hpp"

/// Python's arguments, as the library takes them.
namespace binding {

using Label = std::string_view;
using Timeout = std::optional<double>;
/// None, or what to call with an array before it is written.
using OnWrite = std::optional<nb::handle>;
/// A rank, a tag or the like, which `narrow` checks.
using Integer = std::int64_t;
using Sizes = std::vector<std::size_t>;

inline void require(bool condition, const char* message) {
  if (!condition) throw rallypoint::Error(rallypoint::ErrorCode::invalid_argument, message);
}

inline int narrow(Integer number, const char* name) {
  if (std::in_range<int>(number)) return static_cast<int>(number);
  throw rallypoint::Error(rallypoint::ErrorCode::invalid_argument,
                          std::string(name) + " is " + std::to_string(number) + ", which does not fit in 32 bits");
}

inline rallypoint::CallOptions options_of(Label label, Timeout timeout) {
  rallypoint::CallOptions options{.label = label};
  if (timeout) options.timeout = rallypoint::Seconds(*timeout);
  return options;
}

inline rallypoint::CallOptions options_of(Label label, Timeout timeout, const View& view) {
  rallypoint::CallOptions options = options_of(label, timeout);
  options.cuda = view.cuda();
  options.layout = view.layout();
  return options;
}

inline void require_same_place(const View& one, const View& other) {
  const auto& a = one.cuda();
  const auto& b = other.cuda();
  require(a && b ? a->device == b->device && a->stream == b->stream : !a && !b,
          "the arrays of one call must all be on the host, or all on one device and stream");
}

}  // namespace binding
