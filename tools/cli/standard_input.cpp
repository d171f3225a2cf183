#include "standard_input.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace rallypoint::cli {
namespace {

/// Then what is typed is meant for the shell.
bool is_in_background() {
  const pid_t foreground = tcgetpgrp(STDIN_FILENO);
  return foreground > 0 && foreground != getpgrp();
}

}  // namespace

StandardInput::StandardInput(std::optional<int> reader)
    : reader_(reader), nothing_(open("/dev/null", O_RDONLY | O_CLOEXEC), "cannot open /dev/null") {}

StandardInput::~StandardInput() {
  if (modes_ && !is_in_background()) tcsetattr(STDIN_FILENO, TCSANOW, &*modes_);
}

void StandardInput::connect(int task, Launch& launch) {
  launch.input = nothing_.get();
  if (task != reader_ || is_in_background()) return;
  launch.input = STDIN_FILENO;
  termios modes{};
  if (tcgetattr(STDIN_FILENO, &modes) != 0) return;
  // The kernel stops a background group that reads its controlling terminal, but lets another session read. Ctrl-C
  // and Ctrl-Z still come to us.
  launch.own_session = true;
  // In a pipeline, the modes may be a pager's.
  if (!modes_ && isatty(STDOUT_FILENO) != 0) modes_ = modes;
}

}  // namespace rallypoint::cli
