#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "common/base/limits.hpp"
#include "common/protocol/messages.hpp"

namespace rallypoint::detail {

/// When a worker owes its tracker a heartbeat. Each function that returns true wants one sent now.
class Heartbeats {
 public:
  /// On each new connection. Its tracker may be a new one, which numbers its probes from 1 again.
  void start(Duration period, Instant now) {
    period_ = period;
    next_ = now + period;
    probe_ = 0;
    questions_.clear();
  }
  void on_new_generation() {
    stalled_ = false;
    questions_.clear();
  }
  void stop() { next_ = never; }
  /// The answers to heartbeats show whether a tracker that we are waiting for is still at work.
  void hurry(Instant now) {
    if (are_running()) next_ = std::min(next_, now + std::chrono::seconds(1));
  }

  bool on_tick(Instant now) {
    if (now < next_) return false;
    next_ = now + period_;
    return true;
  }
  bool on_probe(const wire::Probe& probe) {
    if (probe.number <= probe_) return false;
    probe_ = probe.number;
    questions_ = probe.questions;
    if (questions_.size() > limits::questions) questions_.resize(limits::questions);
    return true;
  }
  void set_stalled(bool stalled) { stalled_ = stalled; }

  [[nodiscard]] bool are_running() const { return next_ != never; }
  [[nodiscard]] Instant next_deadline() const { return next_; }
  [[nodiscard]] std::uint64_t probe() const { return probe_; }
  [[nodiscard]] std::span<const Question> questions() const { return questions_; }
  [[nodiscard]] bool is_stalled() const { return stalled_; }

 private:
  Duration period_{};
  Instant next_ = never;
  std::uint64_t probe_ = 0;
  std::vector<Question> questions_;
  bool stalled_ = false;
};

}  // namespace rallypoint::detail
