#include "tracker/server/long_wait_log.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "tracker/status/pages.hpp"

namespace rallypoint::detail {

LongWaitLog::LongWaitLog(EventLoop& loop, const TrackerConfig& config, std::function<JobStatus()> status,
                         std::string status_url)
    : log_(config.log),
      status_(std::move(status)),
      status_url_(std::move(status_url)),
      long_call_(std::min<Duration>(config.heartbeat_timeout, std::chrono::seconds(30))),
      timer_(loop) {
  if (log_.threshold <= LogLevel::warning) timer_.every(std::chrono::seconds(5), [this] { look(); });
}

void LongWaitLog::look() {
  const JobStatus status = status_();
  if (is_due(status)) log_.warning(fmt::format("{} To look: rallypoint status '{}'", summarize(status), status_url_));
}

bool LongWaitLog::is_due(const JobStatus& status) {
  const bool has_no_group =
      status.phase != Phase::running && status.phase != Phase::succeeded && status.phase != Phase::failed;
  const bool is_forming = (has_no_group && !status.wants_no_group) || status.wants_next_group;
  if (!is_forming || status.generation != generation_ || status.attempt != attempt_) looks_ = 0;
  generation_ = status.generation;
  attempt_ = status.attempt;
  const bool is_first_look = looks_ == 0;
  if (is_forming) return std::has_single_bit(++looks_) && !is_first_look;

  // No amount of waiting mends this, so only the ranks' lines are waited for.
  const bool is_mismatch = time_in_different_calls(status) >= std::chrono::seconds(3);
  if (is_mismatch && !std::exchange(has_shown_different_calls_, true)) return true;

  const auto waits_long = [this](const WorkerStatus& worker) { return worker.in_call_for >= long_call_; };
  if (status.phase != Phase::running || std::ranges::none_of(status.workers, waits_long)) return false;
  long_call_ *= 2;
  return true;
}

}  // namespace rallypoint::detail
