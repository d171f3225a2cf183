#pragma once

#include <rallypoint/types.hpp>

#include <cstddef>
#include <functional>
#include <iterator>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

/// What the calls of a communicator take and give.
namespace rallypoint {
inline namespace RP_RELEASE_NAMESPACE {

/// A CUDA device by its ordinal, and the `cudaStream_t` that orders the call; null is the default stream.
struct Cuda {
  int device = 0;
  void* stream = nullptr;
};

/// What a rank knows of its data. Two ranks that both state a thing, and differ, get `mismatch`. Empty is unknown.
struct Layout {
  /// The element type. Numbers go by the names of `DataType`, such as "float32". Outside lists, "*" matches any.
  std::string_view type{};
  /// The lengths of the axes, such as "(2, 3)"; those of length 1 do not count. Where ranks give different amounts, as
  /// in `allgatherv`, it holds only the axes after the first.
  std::string_view shape{};
  /// For a call whose name ends in v: the bytes of one element or row. Every rank's part must be a whole number of
  /// them.
  std::size_t row_size = 0;
};

struct CallOptions {
  /// Compared across ranks, and shown in errors and in the status.
  std::string_view label{};
  /// Replaces the `timeout` setting for this call.
  std::optional<Seconds> timeout{};
  /// Where the buffers live, if not on the host.
  std::optional<Cuda> cuda{};
  /// The calls on typed ranges and pointers fill in the type by themselves.
  Layout layout{};
};

/// One of the arrays in a call on several.
struct Buffer {
  void* data = nullptr;
  std::size_t count = 0;
  DataType type = DataType::float32;
  /// If any buffer in the list has a shape, those that have none count as flat.
  Layout layout{};
};

/// Every rank's elements in rank order, and how many each rank gave.
template <class T>
struct Gathered {
  std::vector<T> data;
  std::vector<std::size_t> sizes;
};

/// Gives room for a result whose size the call finds. It is made from a function that takes `(total)`, in bytes, or
/// `(total, layout)`. With the latter, a rank that states neither a type nor a shape is told those that others stated,
/// until the function returns; and where one stated a type, its own `row_size` is ignored.
struct Allocator {
  Allocator() = default;
  template <class Function, std::enable_if_t<std::is_invocable_v<Function&, std::size_t>, int> = 0>
  Allocator(Function function) : by_size(std::move(function)) {}  // NOLINT(google-explicit-constructor)
  template <class Function, std::enable_if_t<std::is_invocable_v<Function&, std::size_t, const Layout&>, int> = 0>
  Allocator(Function function) : by_layout(std::move(function)) {}  // NOLINT(google-explicit-constructor)

  std::function<void*(std::size_t total)> by_size;
  std::function<void*(std::size_t total, const Layout& layout)> by_layout;
};

/// In the place of a receive's source.
inline constexpr int any_source = -1;

/// A message of any size, and its sender's rank.
struct Received {
  Bytes data;
  int source = 0;
};

}  // namespace RP_RELEASE_NAMESPACE

namespace detail {

/// The element type of a contiguous range; for anything else, a substitution failure.
template <class Range>
using Element = std::remove_cv_t<std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>>;
template <class T>
using IfNumber = decltype(DataTypeOf<T>::value);
template <class T>
using IfPlain = std::enable_if_t<std::is_trivially_copyable_v<T>>;
template <class T, class = void>
inline constexpr bool is_number = false;
template <class T>
inline constexpr bool is_number<T, std::void_t<IfNumber<T>>> = true;

template <class T>
CallOptions for_reducing(CallOptions options) {
  if (options.layout.type.empty()) options.layout.type = to_string(DataTypeOf<T>::value);
  return options;
}

/// One-byte elements and structs are how programs hold any data, so they say nothing of its type.
template <class T>
CallOptions for_moving(CallOptions options) {
  if (options.layout.row_size == 0) options.layout.row_size = sizeof(T);
  if constexpr (is_number<T> && sizeof(T) > 1) return for_reducing<T>(options);
  return options;
}

}  // namespace detail
}  // namespace rallypoint
