#include "posix.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "console.hpp"

namespace rallypoint::cli {
namespace {

constexpr std::array ending_signals{SIGINT, SIGTERM, SIGHUP, SIGQUIT};

/// As this process was started: by nohup, say, or as a shell script's background job.
const sigset_t ignored_at_start = [] {
  sigset_t ignored;
  sigemptyset(&ignored);
  for (int number = 1; number < SIGSYS; ++number) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN) sigaddset(&ignored, number);
  }
  return ignored;
}();

bool is_ignored(int number) { return sigismember(&ignored_at_start, number) == 1; }

sigset_t block_signals() {
  sigset_t handled;
  sigemptyset(&handled);
  sigaddset(&handled, SIGCHLD);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP}) {
    if (!is_ignored(number)) sigaddset(&handled, number);
  }
  pthread_sigmask(SIG_BLOCK, &handled, nullptr);
  return handled;
}

int block_and_open_signals() {
  std::signal(SIGCHLD, SIG_DFL);  // Ignoring it would discard the children's statuses.
  std::signal(SIGPIPE, SIG_IGN);
  const sigset_t handled = block_signals();
  return signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);
}

volatile std::sig_atomic_t status_at_alarm = 0;

/// The moment lets a command that is not blocked tell its workers, and say how the job ended.
void exit_after_a_moment(int number) {
  if (status_at_alarm != 0) _exit(status_at_alarm);
  status_at_alarm = 128 + number;
  alarm(3);
}

}  // namespace

int milliseconds_until(Deadline deadline) {
  if (!deadline) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(*deadline - Clock::now());
  return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, 60'000));
}

Clock::time_point after(std::chrono::duration<double> delay) {
  const std::chrono::duration<double> longest = std::chrono::years(100);
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(std::min(delay, longest));
}

bool has_passed(Deadline deadline) { return deadline && *deadline <= Clock::now(); }

Deadline earlier(Deadline one, Deadline other) { return one && (!other || *one < *other) ? one : other; }

void throw_errno(const std::string& what) { throw std::system_error(errno, std::generic_category(), what); }

bool write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {
      pollfd writable{descriptor, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

std::string signal_name(int number) {
  static constexpr std::array<std::pair<int, const char*>, 15> names{{
      {SIGHUP, "SIGHUP"},
      {SIGINT, "SIGINT"},
      {SIGQUIT, "SIGQUIT"},
      {SIGILL, "SIGILL"},
      {SIGTRAP, "SIGTRAP"},
      {SIGABRT, "SIGABRT"},
      {SIGBUS, "SIGBUS"},
      {SIGFPE, "SIGFPE"},
      {SIGKILL, "SIGKILL"},
      {SIGUSR1, "SIGUSR1"},
      {SIGSEGV, "SIGSEGV"},
      {SIGUSR2, "SIGUSR2"},
      {SIGPIPE, "SIGPIPE"},
      {SIGALRM, "SIGALRM"},
      {SIGTERM, "SIGTERM"},
  }};
  for (const auto& [known, name] : names) {
    if (known == number) return name;
  }
  return "signal " + std::to_string(number);
}

File::File(int descriptor, const std::string& what) : descriptor_(descriptor) {
  if (descriptor < 0) throw_errno(what);
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

File write_private_file(const std::string& path, std::string_view text) {
  const std::string failure = "cannot write " + printable(path);
  std::string draft = path + ".XXXXXX";
  File file(mkostemp(draft.data(), O_CLOEXEC), failure);
  flock(file.get(), LOCK_EX | LOCK_NB);
  if (write_all(file.get(), text) && rename(draft.c_str(), path.c_str()) == 0) return file;
  const int error = errno;
  unlink(draft.c_str());
  throw std::system_error(error, std::generic_category(), failure);
}

Pipe Pipe::open() {
  const std::string what = "cannot make a pipe";
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno(what);
  return {File(ends[0], what), File(ends[1], what)};
}

bool Events::Signal::asks_to_end() const { return std::ranges::count(ending_signals, number) > 0; }

Events::Events()
    : signals_(block_and_open_signals(), "cannot watch signals"),
      wakeups_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot make an eventfd") {}

std::optional<Events::Signal> Events::wait(Deadline deadline) {
  std::array<pollfd, 2> sources{{{signals_.get(), POLLIN, 0}, {wakeups_.get(), POLLIN, 0}}};
  poll(sources.data(), sources.size(), milliseconds_until(deadline));
  eventfd_t count = 0;
  eventfd_read(wakeups_.get(), &count);
  signalfd_siginfo received{};
  if (read(signals_.get(), &received, sizeof received) <= 0) return {};
  return Signal{static_cast<int>(received.ssi_signo), received.ssi_code == SI_KERNEL,
                static_cast<pid_t>(received.ssi_pid)};
}

void Events::end_even_if_blocked(std::optional<int> interruption) {
  if (interruption && status_at_alarm == 0) exit_after_a_moment(*interruption);
  sigset_t unblocked;
  sigemptyset(&unblocked);
  sigaddset(&unblocked, SIGTSTP);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGALRM}) {
    if (number != SIGALRM && is_ignored(number)) continue;
    std::signal(number, exit_after_a_moment);
    sigaddset(&unblocked, number);
  }
  pthread_sigmask(SIG_UNBLOCK, &unblocked, nullptr);
}

void Events::watch_again() {
  block_signals();
  if (status_at_alarm != 0) throw Interrupted{status_at_alarm - 128};
}

void Events::restore_inherited_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGALRM, SIGPIPE, SIGCHLD}) {
    std::signal(number, is_ignored(number) ? SIG_IGN : SIG_DFL);
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

void Events::pause(std::chrono::duration<double> time) {
  for (const Clock::time_point deadline = after(time); !has_passed(deadline);) {
    const std::optional<Signal> signal = wait(deadline);
    if (signal && signal->asks_to_end()) throw Interrupted{signal->number};
    if (signal && signal->number == SIGTSTP) raise(SIGSTOP);
  }
}

void Events::wake() { eventfd_write(wakeups_.get(), 1); }

}  // namespace rallypoint::cli
