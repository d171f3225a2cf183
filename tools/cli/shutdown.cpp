#include "shutdown.hpp"

#include <algorithm>

namespace rallypoint::cli {

void Shutdown::begin() {
  if (begun()) return;
  step_ = Step::waiting;
  due_ = after(std::min(grace_, Seconds(2)));
}

void Shutdown::on_signal(Events::Signal signal, bool have_it_already) {
  if (signal.number == SIGCHLD) return;
  if (signal.number == SIGTSTP) {
    children_.suspend();
    return;
  }
  if (!have_it_already) children_.signal_all(signal.number);
  if (!signal.asks_to_end()) return;
  if (interruption_) {
    kill_all();
  } else {
    interruption_ = signal.number;
    if (!forced()) start_grace_period();
  }
}

void Shutdown::advance() {
  if (!has_passed(due_)) return;
  if (step_ == Step::waiting) {
    children_.signal_all(SIGTERM);
    start_grace_period();
  } else {
    kill_all();
  }
}

void Shutdown::start_grace_period() {
  children_.signal_all(SIGCONT);  // A stopped process would hold the signal until it is too late.
  step_ = Step::asked;
  due_ = after(grace_);
}

void Shutdown::kill_all() {
  children_.signal_all(SIGKILL);
  step_ = Step::killed;
  due_.reset();
}

}  // namespace rallypoint::cli
