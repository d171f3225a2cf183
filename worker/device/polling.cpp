#include "worker/device/polling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

namespace rallypoint::detail {
namespace {

constexpr Duration time_to_spin = std::chrono::microseconds(500);
constexpr Duration longest_nap = std::chrono::milliseconds(2);

}  // namespace

PollBackoff::PollBackoff() : start_(clock_.now()) { clock_.will_look_within(longest_nap); }

void PollBackoff::pause() {
  if (waited_ < time_to_spin) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::min(waited_ / 16, longest_nap));
  }
  waited_ = clock_.now() - start_;
}

Failure report_device_error(const Group& group, const Error& error) {
  Backend& backend = group.worker().backend();
  const WorkerId self = backend.membership().who();
  const std::string where = group.is_whole() ? "" : "in " + describe(group.identity());
  // The rank whose time runs out first is rarely the one that holds the others up, so it is not named as the culprit.
  if (error.code() == ErrorCode::timeout) {
    const std::string who = where.empty() ? describe(self) : fmt::format("{}, {}", where, describe(self));
    return backend.fail({ErrorCode::timeout, fmt::format("{} {}", who, error.what())});
  }
  // It is no argument of this call that was wrong, but the user's own function that threw.
  const ErrorCode code = error.code() == ErrorCode::invalid_argument ? ErrorCode::aborted : error.code();
  return backend.fail(
      blame(code, self, fmt::format("failed in a device call{}{}: {}", where.empty() ? "" : " ", where, error.what())));
}

}  // namespace rallypoint::detail
