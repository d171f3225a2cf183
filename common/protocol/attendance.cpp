#include "common/protocol/attendance.hpp"

#include <fmt/format.h>

#include "common/base/text.hpp"

namespace rallypoint::detail {

constexpr int most_workers_named = 8;

void Attendance::add(const WorkerId& who, bool is_present) {
  const std::string id = by_ == By::rank ? std::to_string(*who.rank) : who.task_id;
  const std::size_t number = parse_number<std::size_t>(id).value_or(came_.size());
  if (number >= came_.size() || came_[number]) {
    is_numbered_ = false;
  } else {
    came_[number] = is_present;
  }
  if (!is_present || ++present_ > most_workers_named) return;
  const WorkerId name = by_ == By::rank ? WorkerId{who.rank} : WorkerId{{}, shortened(id, 80), who.host};
  names_ += (present_ == 1 ? ": " : ", ") + describe(name);
}

std::vector<int> Attendance::missing() const {
  std::vector<int> numbers;
  for (std::size_t number = 0; is_numbered_ && number < came_.size(); ++number) {
    if (!came_[number]) numbers.push_back(static_cast<int>(number));
  }
  return numbers;
}

Failure Attendance::timed_out(Duration limit, std::string_view remedy, std::string_view group) const {
  Failure cause{ErrorCode::timeout, fmt::format("{} did not form within {}: {} of {} workers joined{}", group,
                                                describe(limit), present_, came_.size(), names_)};
  if (present_ > most_workers_named) cause.message += fmt::format(" and {} more", present_ - most_workers_named);
  if (const std::vector<int> absent = missing(); !absent.empty()) {
    cause.message += fmt::format("; missing: {}{} {}", by_ == By::rank ? "rank" : "task", absent.size() > 1 ? "s" : "",
                                 describe_numbers(absent));
    if (by_ == By::rank) cause.rank = absent.front();
    if (by_ == By::task) cause.task_id = std::to_string(absent.front());
  }
  cause.message += fmt::format("; {}", remedy);
  return cause;
}

}  // namespace rallypoint::detail
