#pragma once

#include <termios.h>

#include <optional>

#include "children.hpp"
#include "posix.hpp"

namespace rallypoint::cli {

/// The launcher's input, which one task gets.
class StandardInput {
 public:
  /// Without a `reader`, no task does.
  explicit StandardInput(std::optional<int> reader);
  StandardInput(const StandardInput&) = delete;
  StandardInput& operator=(const StandardInput&) = delete;
  /// Restores the terminal's modes, since a worker that is killed at a password prompt leaves the echo off.
  ~StandardInput();

  void connect(int task, Launch& launch);

 private:
  std::optional<int> reader_;
  File nothing_;
  std::optional<termios> modes_;
};

}  // namespace rallypoint::cli
