#pragma once

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

namespace bench {

/// Counts how often this thread, and those that it starts later, pass a tracepoint of the kernel. Unlike strace it
/// hardly slows them, which would change how often a waiting rank polls.
class Tracepoint {
 public:
  explicit Tracepoint(std::uint64_t id) {
    perf_event_attr event{};
    event.type = PERF_TYPE_TRACEPOINT;
    event.size = sizeof event;
    event.config = id;
    event.inherit = 1;
    descriptor_ = static_cast<int>(syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC));
    if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), "cannot count a tracepoint");
  }
  Tracepoint(const Tracepoint&) = delete;
  Tracepoint& operator=(const Tracepoint&) = delete;
  ~Tracepoint() { close(descriptor_); }

  [[nodiscard]] double passes() const {
    std::uint64_t count = 0;
    if (read(descriptor_, &count, sizeof count) < 0) {
      throw std::system_error(errno, std::generic_category(), "cannot read a tracepoint's count");
    }
    return static_cast<double>(count);
  }

 private:
  int descriptor_ = -1;
};

}  // namespace bench
