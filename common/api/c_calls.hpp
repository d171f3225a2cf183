#pragma once

#include <rallypoint/common.h>

#include <cstddef>
#include <exception>
#include <span>
#include <string_view>

#include "common/base/failure.hpp"

/// What the C functions are made of.
namespace rallypoint::detail::c {

/// The calling thread's last error, if it has had one.
std::optional<Failure>& last_error();
/// Makes `error` the last, and returns its code.
int report(const std::exception& error) noexcept;

/// Runs `body`, turning an exception into a code.
template <class Body>
int guarded(const Body& body) {
  try {
    body();
    return RP_OK;
  } catch (const std::exception& error) {
    return report(error);
  }
}

[[noreturn]] void reject_null(std::string_view name);

template <class Pointee>
Pointee* required(Pointee* pointer, std::string_view name) {
  if (pointer == nullptr) reject_null(name);
  return pointer;
}

/// Checks an output parameter and clears it, so that a failed call leaves nothing to free.
template <class Value>
Value& output(Value* pointer, std::string_view name) {
  return *required(pointer, name) = Value{};
}

inline std::string_view optional_text(const char* text) { return text == nullptr ? "" : text; }

/// Memory for `rp_free`; never null, even for no bytes.
void* allocate(std::size_t size);
void* copy_out(std::span<const std::byte> bytes);
char* copy_out(std::string_view text);

/// A whole C function that returns the text that `make` gives.
template <class Make>
int return_text(char** result, const Make& make) {
  return guarded([&] {
    char*& text = output(result, "the result");
    text = copy_out(make());
  });
}

}  // namespace rallypoint::detail::c
