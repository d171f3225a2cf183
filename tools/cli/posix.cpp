#include "posix.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

namespace rallypoint::cli {
namespace {

bool is_ignored(int number) {
  struct sigaction action{};
  sigaction(number, nullptr, &action);
  return action.sa_handler == SIG_IGN;
}

int block_and_open_signals() {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP}) sigaddset(&handled, number);
  if (!is_ignored(SIGHUP)) sigaddset(&handled, SIGHUP);  // nohup
  std::signal(SIGCHLD, SIG_DFL);                         // Ignoring it would discard the children's statuses.
  std::signal(SIGPIPE, SIG_IGN);
  pthread_sigmask(SIG_BLOCK, &handled, nullptr);
  return signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);
}

volatile std::sig_atomic_t status_at_alarm = 0;

/// The moment lets a command that is not blocked tell its workers, and say how the job ended.
void exit_after_a_moment(int number) {
  if (status_at_alarm != 0) _exit(status_at_alarm);
  status_at_alarm = 128 + number;
  alarm(3);
}

int milliseconds_until(Deadline deadline) {
  if (!deadline) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(*deadline - Clock::now());
  return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, 60'000));
}

}  // namespace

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

Pipe Pipe::open() {
  const std::string what = "cannot make a pipe";
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno(what);
  return {File(ends[0], what), File(ends[1], what)};
}

bool Events::Signal::asks_to_end() const {
  return number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT;
}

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
  return Signal{static_cast<int>(received.ssi_signo), received.ssi_code == SI_KERNEL};
}

void Events::end_even_if_blocked(std::optional<int> interruption) {
  if (interruption) exit_after_a_moment(*interruption);
  sigset_t unblocked;
  sigemptyset(&unblocked);
  sigaddset(&unblocked, SIGTSTP);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGALRM}) {
    if (number == SIGHUP && is_ignored(number)) continue;
    std::signal(number, exit_after_a_moment);
    sigaddset(&unblocked, number);
  }
  pthread_sigmask(SIG_UNBLOCK, &unblocked, nullptr);
}

void Events::wake() { eventfd_write(wakeups_.get(), 1); }

}  // namespace rallypoint::cli
