#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "console.hpp"
#include "last_lines.hpp"
#include "posix.hpp"

namespace rallypoint::cli {

/// Copies the workers' output to ours, in whole lines unless one stays unfinished. It has a thread of its own, so that
/// a reader who is slow holds up the workers that print, but not the launcher.
class OutputRelay {
 public:
  OutputRelay();
  OutputRelay(const OutputRelay&) = delete;
  OutputRelay& operator=(const OutputRelay&) = delete;
  ~OutputRelay() { finish(); }

  /// The ends of new pipes that a process writes to.
  struct Pipes {
    File output;
    File errors;
  };

  /// Without a `prefix`, bytes pass as they are. They also go to `log`, if there is one, which must outlive the
  /// OutputRelay.
  Pipes open(int task, const std::string& prefix, const File* log);
  /// Has a line of the launcher's own said on the relay's thread.
  void remark(std::string line);
  /// Copies the rest, however long its reader takes, and stops. A descendant that keeps a pipe open is not waited for
  /// long. Returns false if output was lost for a reason other than that its reader had gone.
  bool finish();
  /// After `finish`: how the task's newest process ended its output, unless our own output ends with that anyway.
  [[nodiscard]] std::vector<std::string> buried_last_lines(int task) const;

 private:
  struct Stream {
    File source;
    int destination;
    Author author;
    const File* log;
    std::shared_ptr<LastLines> last_lines;
    /// What follows its last line, and when that is to be shown although it is unfinished.
    std::string unshown{};
    Deadline show_at{};
    /// The start of its current line has been shown.
    bool is_mid_line = false;
    std::size_t bytes_read = 0;
  };

  /// A line that has just been shown unfinished. Its writer may only have been descheduled, so others wait a moment.
  struct Hold {
    Stream* stream = nullptr;
    Clock::time_point until{};
  };

  void serve();
  void copy_leftovers();
  /// Null for an order, and nothing if time ran out.
  std::optional<Stream*> next_event(Deadline deadline);
  /// Says the remarks, and returns whether `finish` has been called.
  bool take_actions();
  /// These two return false at the end of the stream.
  bool copy_some(Stream& stream);
  bool show(Stream& stream, std::size_t length);
  void keep_copies(Stream& stream, std::string_view text);
  void show_overdue_lines();
  void await_turn(const Stream& stream);
  Hold& hold_of(const Stream& stream) { return holds_.at(place_of(stream.destination)); }
  void note_loss(const std::string& what);
  void forget(Stream& stream);
  void watch(int descriptor, Stream* stream);

  File epoll_;
  File orders_;
  std::mutex mutex_;
  std::map<int, Stream> streams_;
  std::map<int, std::shared_ptr<LastLines>> last_lines_;
  std::vector<std::string> remarks_;
  int authors_ = 0;
  bool is_finishing_ = false;

  // The thread's own.
  /// No `show_at` is earlier.
  Deadline next_show_;
  std::array<Hold, 2> holds_;
  /// Who wrote last, and how many bytes in a row.
  std::shared_ptr<LastLines> last_writer_;
  std::size_t last_writers_bytes_ = 0;
  bool lost_output_ = false;
  std::thread thread_;
};

}  // namespace rallypoint::cli
