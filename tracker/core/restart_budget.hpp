#pragma once

#include <algorithm>

namespace rallypoint::detail {

/// How many more workers may be replaced in this attempt.
class RestartBudget {
 public:
  explicit RestartBudget(int most) : most_(most) {}

  [[nodiscard]] int used() const { return used_; }
  [[nodiscard]] int left() const { return std::max(0, most_ - used_); }
  void note_replacement() { ++used_; }
  void take_over(int used) { used_ = used; }

  // Launchers ask first. A process that dies before it joins has had a grant, and yet has replaced nobody.
  [[nodiscard]] bool may_grant() const { return std::max(granted_, used_) < most_; }
  void grant() { granted_ = std::max(granted_, used_) + 1; }

 private:
  int most_;
  int used_ = 0;
  int granted_ = 0;
};

}  // namespace rallypoint::detail
