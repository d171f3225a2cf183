#include <fmt/format.h>
#include <rallypoint/request.hpp>

#include <utility>

#include "common/base/failure.hpp"
#include "worker/group/request_state.hpp"

namespace rallypoint {

using namespace detail;

Request::Request() noexcept = default;
Request::Request(std::shared_ptr<RequestState> state) noexcept : state_(std::move(state)) {}
Request::Request(Request&&) noexcept = default;

Request& Request::operator=(Request&& other) noexcept {
  Request replaced(std::move(other));
  state_.swap(replaced.state_);
  return *this;
}

Request::~Request() {
  if (!state_) return;
  if (!state_->is_inherited()) {
    state_->abandon();
    return;
  }
  // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): in a forked child, what it holds must never be destroyed.
  [[maybe_unused]] const auto* const leaked = new std::shared_ptr(std::move(state_));
}

void Request::wait() const {
  if (state_) state_->wait(forever);
}

bool Request::wait(Seconds limit) const {
  if (!(limit.count() >= 0)) reject_argument(fmt::format("limit is {}; expected seconds, or 0 to poll", limit.count()));
  if (limit.count() == 0 && !done()) return false;
  return !state_ || state_->wait(to_limit(limit));
}

bool Request::done() const { return !state_ || state_->poll(); }

void Request::add_callback(std::function<void(std::exception_ptr)> callback, bool may_call) const {
  if (!state_) return callback(nullptr);
  state_->add_callback(std::move(callback), may_call);
}

RequestState& Request::ended() const {
  if (!state_) reject_argument("this request is empty, or has been moved from, and so has no result");
  wait();
  return *state_;
}

int Request::source() const { return ended().source; }
const std::vector<std::size_t>& Request::sizes() const { return ended().sizes; }
Bytes& Request::bytes() const { return ended().bytes; }

}  // namespace rallypoint
