#pragma once

#include <cstddef>
#include <deque>
#include <string>
#include <utility>

#include "common/base/limits.hpp"

namespace rallypoint::detail {

/// The lines that a worker has sent to the tracker, and that are not known to have been written.
class PrintWindow {
 public:
  [[nodiscard]] bool has_room() const { return bytes_ < limits::unwritten_print_bytes; }

  void add(std::string line) { bytes_ += cost_of(lines_.emplace_back(std::move(line))); }

  void confirm(int count) {
    for (; count > 0 && !lines_.empty(); --count) {
      bytes_ -= cost_of(lines_.front());
      lines_.pop_front();
    }
  }

  std::deque<std::string> take_all() {
    bytes_ = 0;
    return std::exchange(lines_, {});
  }

 private:
  /// An empty line takes memory too.
  static std::size_t cost_of(const std::string& line) { return sizeof(std::string) + line.size(); }

  std::deque<std::string> lines_;
  std::size_t bytes_ = 0;
};

}  // namespace rallypoint::detail
