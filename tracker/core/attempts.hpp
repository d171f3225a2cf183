#pragma once

#include <fmt/format.h>

#include <string>

namespace rallypoint::detail {

/// The scheduler's attempts at the job. Workers bring the numbers, which may skip some.
class Attempts {
 public:
  Attempts(int first, int most) : current_(first), most_(most) {}

  [[nodiscard]] int current() const { return current_; }
  [[nodiscard]] bool has_begun() const { return opened_ > 0; }
  [[nodiscard]] bool may_retry() const { return has_begun() && opened_ < most_; }
  /// Whether a worker of that attempt opens it. `is_over` is said of the job.
  [[nodiscard]] bool may_open(int attempt, bool is_over) const {
    return has_begun() ? attempt > current_ && may_retry() && !is_over : attempt >= current_;
  }
  void open(int attempt) {
    current_ = attempt;
    ++opened_;
  }
  void forgo_retries() { opened_ = most_; }

  [[nodiscard]] std::string explain_refusal(int attempt, bool is_over) const {
    const char* const remedy = attempt > current_ ? "; raise max_attempts" : "";
    return fmt::format("the worker is of attempt {}, but the job is in attempt {}{}", attempt, current_,
                       is_over ? ", and has ended" : remedy);
  }

 private:
  int current_;
  int most_;
  int opened_ = 0;
};

}  // namespace rallypoint::detail
