#include "children.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <sstream>
#include <thread>

#include "console.hpp"

namespace rallypoint::cli {
namespace {

using namespace std::chrono_literals;

struct GuardianNote {
  pid_t target;
  int alive;
};

/// The kernel's parent-death signal reaches only direct children, so a worker started by a shell script would survive
/// its launcher. The guardian learns of the launcher's end, however it came, when the pipe closes.
[[noreturn]] void guard(int notes, const std::string& own_file) {
  setpgid(0, 0);
  prctl(PR_SET_NAME, "rallypoint-guard");
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(stream);
  std::set<pid_t> targets;
  for (GuardianNote note{}; read(notes, &note, sizeof note) == sizeof note;) {
    if (note.alive != 0) {
      targets.insert(note.target);
    } else {
      targets.erase(note.target);
    }
  }
  unlink(own_file.c_str());
  for (const pid_t target : targets) kill(target, SIGTERM);
  for (const auto deadline = after(1s); !targets.empty() && !has_passed(deadline);) {
    std::this_thread::sleep_for(10ms);
    std::erase_if(targets, [](pid_t target) { return kill(target, 0) != 0; });
  }
  for (const pid_t target : targets) kill(target, SIGKILL);
  _exit(0);
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// Runs between `vfork` and `exec`, so it makes system calls and nothing else.
void prepare_child(const Launch& launch, pid_t launcher, const rlimit& file_limit) {
  if (launch.own_session) {
    setsid();
  } else if (launch.own_group) {
    setpgid(0, 0);
  }
  prctl(PR_SET_PDEATHSIG, launch.orphan_signal);
  if (getppid() != launcher) _exit(exit_job_failed);
  dup2(launch.input, STDIN_FILENO);
  dup2(launch.output, STDOUT_FILENO);
  dup2(launch.errors, STDERR_FILENO);
  setrlimit(RLIMIT_NOFILE, &file_limit);
  Events::restore_inherited_signals();
}

Exit exit_from(int wait_status) {
  if (WIFSIGNALED(wait_status)) {
    return {128 + WTERMSIG(wait_status), "was killed by " + signal_name(WTERMSIG(wait_status))};
  }
  return {WEXITSTATUS(wait_status), fmt::format("exited with status {}", WEXITSTATUS(wait_status))};
}

struct ProcessState {
  char letter = '?';
  pid_t parent = 0;
};

ProcessState state_of(pid_t process) {
  std::ifstream file(fmt::format("/proc/{}/stat", process));
  std::string line;
  std::getline(file, line, '\0');
  ProcessState state;
  // The name before them may hold anything.
  std::istringstream(line.substr(line.rfind(')') + 1)) >> state.letter >> state.parent;
  return state;
}

}  // namespace

Children::Children(const std::string& own_file) {
  Pipe notes = Pipe::open();
  const pid_t guardian = fork();
  if (guardian < 0) throw_errno("cannot fork");
  if (guardian == 0) {
    notes.write_end = {};
    guard(notes.read_end.get(), own_file);
  }
  guardian_ = std::move(notes.write_end);
  guardian_pid_ = guardian;
  // Hearing when a leftover descendant ends keeps us from signalling a group whose number has been used again.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // Each worker costs two pipes and a connection, and the usual soft limit is 1,024.
  getrlimit(RLIMIT_NOFILE, &inherited_file_limit_);
  const rlimit raised{inherited_file_limit_.rlim_max, inherited_file_limit_.rlim_max};
  setrlimit(RLIMIT_NOFILE, &raised);
}

Children::~Children() {
  kill_leftovers();
  guardian_ = {};
  // A container's first process may never collect an orphan.
  waitpid(guardian_pid_, nullptr, 0);
}

bool Children::kill_leftovers() {
  reap();
  bool had_any = false;
  for (const pid_t target : std::exchange(leftovers_, {})) {
    had_any = kill(target, SIGKILL) == 0 || had_any;
    tell_guardian(target, false);
  }
  return had_any;
}

std::vector<pid_t> Children::running() const {
  std::vector<pid_t> children;
  children.reserve(targets_.size());
  for (const auto& [child, target] : targets_) children.push_back(child);
  return children;
}

pid_t Children::start(const Launch& launch) {
  std::vector<std::string> words = launch.command;
  std::vector<std::string> variables;
  variables.reserve(launch.environment.size());
  for (const auto& [name, value] : launch.environment) variables.push_back(fmt::format("{}={}", name, value));
  const std::vector<char*> arguments = pointers_to(words);
  const std::vector<char*> environment = pointers_to(variables);
  const pid_t launcher = getpid();
  const auto target_of = [&](pid_t child) { return launch.own_group ? -child : child; };

  // Unlike posix_spawn, vfork lets the child ask for the parent-death signal; unlike fork, it copies nothing.
  volatile int exec_error = 0;
  const pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (child == 0) {
    // The launcher could be killed before it runs again, and by then the child may have children of its own.
    tell_guardian(target_of(getpid()), true);
    prepare_child(launch, launcher, inherited_file_limit_);
    execvpe(arguments.front(), arguments.data(), environment.data());
    exec_error = errno;
    _exit(exit_job_failed);
  }
  if (child < 0 || exec_error != 0) {
    if (child > 0) tell_guardian(target_of(child), false);
    throw std::system_error(child < 0 ? errno : exec_error, std::generic_category(), printable(words.front()));
  }
  targets_[child] = target_of(child);
  return child;
}

std::vector<std::pair<pid_t, Exit>> Children::reap(const std::function<bool(pid_t child)>& is_spared) {
  std::vector<std::pair<pid_t, Exit>> ended;
  int wait_status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;) {
    const auto child = targets_.extract(pid);
    if (!child) continue;
    // A clean exit may leave a `tee` that is still writing; a failed worker's rest would be in its replacement's way.
    if (wait_status == 0 || (is_spared && is_spared(pid))) {
      leftovers_.insert(child.mapped());
    } else {
      kill(child.mapped(), SIGKILL);
      tell_guardian(child.mapped(), false);
    }
    ended.emplace_back(pid, exit_from(wait_status));
  }
  forget_ended_groups();
  return ended;
}

void Children::forget_ended_groups() {
  std::erase_if(leftovers_, [this](pid_t target) {
    if (kill(target, 0) == 0) return false;
    tell_guardian(target, false);
    return true;
  });
}

void Children::tell_guardian(pid_t target, bool alive) const {
  const GuardianNote note{target, alive ? 1 : 0};
  write_all(guardian_.get(), {reinterpret_cast<const char*>(&note), sizeof note});
}

void Children::signal(pid_t child, int number) const {
  if (const auto found = targets_.find(child); found != targets_.end()) kill(found->second, number);
  if (leftovers_.contains(-child)) kill(-child, number);
}

void Children::signal_all(int number) const {
  for (const auto& [child, target] : targets_) kill(target, number);
}

void Children::suspend() const {
  signal_all(SIGSTOP);
  raise(SIGSTOP);
  signal_all(SIGCONT);
}

Exit exit_of_failed_start(const std::system_error& error) {
  const int status = error.code() == std::errc::no_such_file_or_directory ? 127 : 126;
  return {status, fmt::format("could not be started ({})", error.what())};
}

bool is_running(pid_t process) { return kill(process, 0) == 0 && state_of(process).letter != 'Z'; }

bool lives_under(pid_t child, pid_t process) {
  if (!is_running(process)) return false;
  while (process > 1 && process != child && getpgid(process) != child) process = state_of(process).parent;
  return process > 1;
}

}  // namespace rallypoint::cli
