#include "stacks_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

namespace rallypoint::cli {
namespace {

constexpr std::size_t most_ranks_of_one_outcome = 16;

constexpr std::array<std::pair<std::string_view, std::string_view>, 4> excuses{{
    {"blocked", "is probably in native code that holds the interpreter's lock (the GIL)"},
    {"unanswered", "did not answer"},
    {"unavailable", "cannot read its stacks"},
    {"off", "has stacks=false"},
}};

std::string describe_stack(const StackView& stack) {
  std::string text = fmt::format("\n{}:\n", stack.description);
  const auto innermost_own = std::ranges::find_if(stack.frames, &FrameView::is_own);
  for (const FrameView& frame : stack.frames) {
    const bool is_marked = innermost_own != stack.frames.end() && &frame == &*innermost_own;
    text += fmt::format("  {} {}:{} in {}\n", is_marked ? '>' : ' ', frame.file, frame.line, frame.function);
    if (frame.omitted > 0)
      text += fmt::format("    ... {} more frame{}\n", frame.omitted, frame.omitted == 1 ? "" : "s");
  }
  return text;
}

std::string describe_ranks_without(const JobView& job, std::string_view outcome, std::string_view excuse) {
  std::vector<const WorkerView*> workers;
  for (const WorkerView& worker : job.workers) {
    if (worker.rank && worker.stack_outcome == outcome) workers.push_back(&worker);
  }
  std::ranges::stable_partition(
      workers, [&](const WorkerView* worker) { return std::ranges::binary_search(job.awaited, *worker->rank); });
  std::string text = workers.empty() ? "" : "\n";
  const std::size_t shown = std::min(workers.size(), most_ranks_of_one_outcome);
  for (std::size_t index = 0; index < shown; ++index) {
    const WorkerView& worker = *workers[index];
    const std::string call = !worker.call.empty() ? "it is in " + worker.call
                             : worker.last_call.empty()
                                 ? "it has reported no call"
                                 : fmt::format("its last was call {}, {}", worker.calls, worker.last_call);
    text +=
        fmt::format("rank {} (pid {} on {}) {}; {}\n", *worker.rank, worker.pid.value_or(0), worker.host, excuse, call);
  }
  return shown == workers.size() ? text : fmt::format("{}... and {} more such ranks\n", text, workers.size() - shown);
}

}  // namespace

std::string describe_stacks(const JobView& job) {
  std::string text;
  for (const StackView& stack : job.stacks) text += describe_stack(stack);
  if (job.omitted_threads > 0) text += fmt::format("\n... and {} more threads\n", job.omitted_threads);
  for (const auto& [outcome, excuse] : excuses) text += describe_ranks_without(job, outcome, excuse);
  return text.empty() ? "\nNo rank can be asked for its stacks.\n" : text;
}

}  // namespace rallypoint::cli
