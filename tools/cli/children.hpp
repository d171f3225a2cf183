#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <vector>

#include "environment.hpp"
#include "posix.hpp"

namespace rallypoint::cli {

struct Launch {
  std::vector<std::string> command;
  Environment environment;
  int input = 0;
  int output = 1;
  int errors = 2;
  /// In a process group of its own, signals reach its descendants too, but it cannot read the terminal.
  bool own_group = true;
  /// The group is also a session, with no controlling terminal.
  bool own_session = false;
  /// What the kernel sends it if the launcher dies.
  int orphan_signal = SIGKILL;
};

/// How a process ended.
struct Exit {
  /// As a shell would report it: 128 plus the number of a fatal signal, or 126 or 127 if it never started.
  int status = 0;
  /// Such as "exited with status 3".
  std::string how;
};

/// The launcher's processes. None of them, or of their descendants, outlives it, even if it is killed.
/// Make it before any thread: it forks the guardian that sees to that.
class Children {
 public:
  /// The guardian also removes `own_file` in the end.
  explicit Children(const std::string& own_file);
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children();

  /// Throws `std::system_error` if the program cannot be run; `exit_of_failed_start` describes that.
  pid_t start(const Launch& launch);
  /// The children that have ended since the last call, without waiting. What a failed one has left in its process group
  /// is killed, unless it `is_spared`.
  std::vector<std::pair<pid_t, Exit>> reap(const std::function<bool(pid_t child)>& is_spared = {});

  [[nodiscard]] std::vector<pid_t> running() const;
  /// Whether it is running, or has left something in its process group.
  [[nodiscard]] bool has_group(pid_t child) const { return targets_.contains(child) || leftovers_.contains(-child); }
  /// Kills what the ended children have left, and returns whether there was anything.
  bool kill_leftovers();

  /// To its whole process group.
  void signal(pid_t child, int number) const;
  void signal_all(int number) const;
  /// Ctrl-Z: stops the children and this process, and returns once all go on again.
  void suspend() const;

 private:
  void forget_ended_groups();
  void tell_guardian(pid_t target, bool alive) const;

  File guardian_;
  pid_t guardian_pid_ = 0;
  rlimit inherited_file_limit_{};
  /// Each running child, and what to give `kill` to reach it: its pid, or minus its process group.
  std::map<pid_t, pid_t> targets_;
  /// The targets of ended children, while descendants remain in their groups.
  std::set<pid_t> leftovers_;
};

Exit exit_of_failed_start(const std::system_error& error);

/// False for a zombie too.
bool is_running(pid_t process);
/// Whether `process` is running, and is `child`, a member of its process group or its descendant.
bool lives_under(pid_t child, pid_t process);

}  // namespace rallypoint::cli
