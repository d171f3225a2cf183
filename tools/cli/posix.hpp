#pragma once

#include <chrono>
#include <csignal>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace rallypoint::cli {

using Clock = std::chrono::steady_clock;
using Deadline = std::optional<Clock::time_point>;

Clock::time_point after(std::chrono::duration<double> delay);
bool has_passed(Deadline deadline);
Deadline earlier(Deadline one, Deadline other);
/// For `poll`: -1 without a deadline, and at most a minute.
int milliseconds_until(Deadline deadline);

[[noreturn]] void throw_errno(const std::string& what);
/// Returns false, with errno set, if the descriptor does not take all of `text`.
bool write_all(int descriptor, std::string_view text);
/// Such as "SIGTERM".
std::string signal_name(int number);

class File {
 public:
  File() = default;
  /// Owns the result of a system call, or throws `what` with errno if that call failed.
  File(int descriptor, const std::string& what);
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();

  [[nodiscard]] int get() const { return descriptor_; }

 private:
  int descriptor_ = -1;
};

/// A reader sees the whole file or none of it, and only its owner can be that reader. It is locked with `flock` for as
/// long as the result stays open.
File write_private_file(const std::string& path, std::string_view text);

struct Pipe {
  File read_end;
  File write_end;

  static Pipe open();
};

/// Thrown where a signal has asked a launcher to end while it had no workers.
struct Interrupted {
  int number = 0;
};

/// The one place where a launcher sleeps: until a signal comes, another thread calls `wake`, or time is up.
/// Make it before any thread, so that they all inherit its signal mask. A signal that was ignored stays ignored.
class Events {
 public:
  Events();
  Events(const Events&) = delete;
  Events& operator=(const Events&) = delete;

  struct Signal {
    int number = 0;
    /// The terminal sends its signals to the whole foreground process group.
    bool from_terminal = false;
    /// With SIGCHLD, the first of the children that this one signal may stand for.
    pid_t sender = 0;

    /// Whether the sender wants this process to end, as with SIGINT and SIGTERM.
    [[nodiscard]] bool asks_to_end() const;
  };

  std::optional<Signal> wait(Deadline deadline);
  void wake();
  /// Sleeps, or throws `Interrupted`.
  void pause(std::chrono::duration<double> time);

  /// For the last stretch, in which a paused reader of the output can block any thread. From now on, a signal that
  /// asks us to end does so after a moment, and so does an `interruption` that has come already.
  static void end_even_if_blocked(std::optional<int> interruption);
  /// Undoes that, or throws `Interrupted`. No thread may have been started in between.
  static void watch_again();
  /// For a child, between `vfork` and `exec`: ignores the signals that this process was started to ignore, and no
  /// others.
  static void restore_inherited_signals();

 private:
  File signals_;
  File wakeups_;
};

}  // namespace rallypoint::cli
