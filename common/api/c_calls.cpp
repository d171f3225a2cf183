#include "common/api/c_calls.hpp"

#include <fmt/format.h>
#include <rallypoint/log.hpp>
#include <rallypoint/types.hpp>

#include <algorithm>
#include <cstdlib>

namespace rallypoint::detail::c {

std::optional<Failure>& last_error() {
  thread_local std::optional<Failure> failure;
  return failure;
}

int report(const std::exception& error) noexcept {
  const auto* const ours = dynamic_cast<const Error*>(&error);
  last_error() = ours != nullptr ? to_failure(*ours) : Failure{ErrorCode::system, error.what()};
  return rp_last_error_code();
}

void reject_null(std::string_view name) {
  throw Error(ErrorCode::invalid_argument, fmt::format("{} is NULL; this call needs it", name));
}

void* allocate(std::size_t size) {
  void* const memory = std::malloc(std::max<std::size_t>(size, 1));
  if (memory == nullptr) throw Error(ErrorCode::system, fmt::format("no memory for a result of {} bytes", size));
  return memory;
}

void* copy_out(std::span<const std::byte> bytes) {
  auto* const copy = static_cast<std::byte*>(allocate(bytes.size()));
  std::ranges::copy(bytes, copy);
  return copy;
}

char* copy_out(std::string_view text) {
  auto* const copy = static_cast<char*>(allocate(text.size() + 1));
  *std::ranges::copy(text, copy).out = '\0';
  return copy;
}

}  // namespace rallypoint::detail::c

using rallypoint::detail::c::last_error;

// The library's names are string literals, so their views end in a NUL.
// NOLINTBEGIN(bugprone-suspicious-stringview-data-usage)
const char* rp_code_name(int code) {
  return code == RP_OK ? "ok" : to_string(static_cast<rallypoint::ErrorCode>(code)).data();
}
const char* rp_version() { return rallypoint::version().data(); }
// NOLINTEND(bugprone-suspicious-stringview-data-usage)

const char* rp_last_error() { return last_error() ? last_error()->message.c_str() : ""; }
int rp_last_error_code() { return last_error() ? static_cast<int>(last_error()->code) : RP_OK; }
int rp_last_error_rank() { return last_error() ? last_error()->rank.value_or(-1) : -1; }
const char* rp_last_error_task_id() { return last_error() ? last_error()->task_id.c_str() : ""; }
const char* rp_last_error_host() { return last_error() ? last_error()->host.c_str() : ""; }
int rp_last_error_other_rank() { return last_error() ? last_error()->other_rank.value_or(-1) : -1; }

void rp_free(void* result) { std::free(result); }

int rp_set_log_sink(void (*sink)(void*, int, const char*), void* context) {
  return rallypoint::detail::c::guarded([&] {
    if (sink == nullptr) return rallypoint::set_log_sink({});
    rallypoint::set_log_sink([sink, context](rallypoint::LogLevel level, std::string_view message) {
      sink(context, static_cast<int>(level), std::string(message).c_str());
    });
  });
}
