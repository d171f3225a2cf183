#include "common/launcher/exit_reports.hpp"

#include <algorithm>
#include <utility>

namespace rallypoint::detail {

ExitReports::Report& ExitReports::of_running(const std::string& task_id) {
  const auto found =
      std::ranges::find_if(reports_, [&](const Report& report) { return report.task_id == task_id && !report.exit; });
  return found != reports_.end() ? *found : reports_.emplace_back(Report{.task_id = task_id});
}

void ExitReports::add(const wire::RelayedLeave& leave) { of_running(leave.task_id).leave = leave; }

void ExitReports::add(const wire::Exited& exit) {
  Report& report = of_running(exit.task_id);
  report.exit = exit;
  report.is_awaited = true;
}

bool ExitReports::answer(const std::string& task_id) {
  const auto found =
      std::ranges::find_if(reports_, [&](const Report& report) { return report.task_id == task_id && report.exit; });
  if (found == reports_.end()) return false;
  const bool was_awaited = found->is_awaited;
  reports_.erase(found);
  return was_awaited;
}

std::vector<std::string> ExitReports::stop_waiting() {
  std::vector<std::string> tasks;
  for (Report& report : reports_) {
    if (report.exit) report.exit->can_restart = false;
    if (std::exchange(report.is_awaited, false)) tasks.push_back(report.task_id);
  }
  return tasks;
}

std::vector<wire::Message> ExitReports::unanswered() const {
  std::vector<wire::Message> messages;
  for (const Report& report : reports_) {
    if (report.leave) messages.emplace_back(*report.leave);
    if (report.exit) messages.emplace_back(*report.exit);
  }
  return messages;
}

bool ExitReports::has_exited(const std::string& task_id) const {
  return std::ranges::any_of(reports_, [&](const Report& report) { return report.task_id == task_id && report.exit; });
}

}  // namespace rallypoint::detail
