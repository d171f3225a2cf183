#pragma once

#include <rallypoint/types.hpp>

#include <optional>

#include "children.hpp"
#include "posix.hpp"

namespace rallypoint::cli {

/// Ends a launcher's children in steps: first they may go by themselves, then they get SIGTERM, then SIGKILL.
class Shutdown {
 public:
  Shutdown(const Children& children, Seconds grace) : children_(children), grace_(grace) {}

  /// The job has failed. Its members know, and get a moment to say so and clean up.
  void begin();
  /// Passes a signal on, unless the children `have_it_already`. One that asks us to end starts the grace period, and a
  /// second one cuts it short.
  void on_signal(Events::Signal signal, bool have_it_already = false);
  /// Takes the next step if it is due.
  void advance();

  [[nodiscard]] bool begun() const { return step_ != Step::none; }
  /// Whether children have been signalled, after which their deaths say nothing about the cause.
  [[nodiscard]] bool forced() const { return step_ >= Step::asked; }
  [[nodiscard]] Deadline next_step() const { return due_; }
  /// The signal that asked the launcher to end, if one did.
  [[nodiscard]] std::optional<int> interruption() const { return interruption_; }

 private:
  enum class Step { none, waiting, asked, killed };

  void start_grace_period();
  void kill_all();

  const Children& children_;
  Seconds grace_;
  Step step_ = Step::none;
  Deadline due_;
  std::optional<int> interruption_;
};

}  // namespace rallypoint::cli
