#pragma once

#include <doctest/doctest.h>
#include <unistd.h>
#include <rallypoint/error.hpp>

#include <cstdlib>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rallypoint::testing {

/// The process's whole environment while it lives, so that a launcher around the tests cannot change their outcome.
class Environment {
 public:
  Environment() : Environment({}) {}
  Environment(std::initializer_list<std::string_view> assignments) : texts_(assignments.begin(), assignments.end()) {
    for (std::string& text : texts_) pointers_.push_back(text.data());
    pointers_.push_back(nullptr);
    outer_ = std::exchange(environ, pointers_.data());
  }
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  ~Environment() { environ = outer_; }

 private:
  std::vector<std::string> texts_;
  std::vector<char*> pointers_;
  char** outer_;
};

/// "code: message" of what `body` throws.
template <class Body>
std::string error_of(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return std::string(to_string(error.code())) + ": " + error.what();
  }
  return "no error";
}

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

inline void check_text(const std::string& text, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) CHECK_MESSAGE(contains(text, part), text, " lacks ", std::string(part));
}

}  // namespace rallypoint::testing

/// Checks that `call` throws an Error whose "code: message" holds each of the texts that follow.
#define CHECK_ERROR(call, ...) \
  rallypoint::testing::check_text(rallypoint::testing::error_of([&] { static_cast<void>(call); }), {__VA_ARGS__})
