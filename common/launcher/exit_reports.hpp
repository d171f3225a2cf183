#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/protocol/messages.hpp"

namespace rallypoint::detail {

/// What a launcher has told its tracker, and must repeat on a new connection because no answer has come.
class ExitReports {
 public:
  void add(const wire::RelayedLeave& leave);
  void add(const wire::Exited& exit);

  /// Takes the tracker's answer. False if nobody is waiting for it.
  bool answer(const std::string& task_id);
  /// Returns the tasks that were waiting for an answer. Their reports remain, but no longer offer a restart.
  std::vector<std::string> stop_waiting();

  [[nodiscard]] std::vector<wire::Message> unanswered() const;
  [[nodiscard]] bool has_exited(const std::string& task_id) const;

 private:
  /// Of one process. A leave has no answer of its own, so it stays until the exit that follows it has one.
  struct Report {
    std::string task_id{};
    std::optional<wire::RelayedLeave> leave{};
    std::optional<wire::Exited> exit{};
    bool is_awaited = false;
  };

  Report& of_running(const std::string& task_id);

  std::vector<Report> reports_;
};

}  // namespace rallypoint::detail
