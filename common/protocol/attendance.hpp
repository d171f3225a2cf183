#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/failure.hpp"
#include "common/base/time.hpp"

namespace rallypoint::detail {

/// Who has joined a group that is forming, and who has not.
class Attendance {
 public:
  /// What workers go by before the group has formed.
  enum class By { task, rank };

  Attendance(int expected, By by) : by_(by), came_(static_cast<std::size_t>(expected)) {}

  /// One that has gone again still shows whether the workers are numbered.
  void add(const WorkerId& who, bool is_present = true);
  /// The numbers below `expected` that nobody has, if every worker goes by such a number of its own.
  [[nodiscard]] std::vector<int> missing() const;
  /// `timeout`, blaming the first who is missing.
  [[nodiscard]] Failure timed_out(Duration limit, std::string_view remedy, std::string_view group = "the group") const;

 private:
  By by_;
  std::vector<bool> came_;
  bool is_numbered_ = true;
  int present_ = 0;
  std::string names_;
};

}  // namespace rallypoint::detail
