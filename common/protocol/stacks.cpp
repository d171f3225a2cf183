#include "common/protocol/stacks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "common/base/limits.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

constexpr std::size_t outermost_frames_kept = 16;
/// What a frame takes beside its text.
constexpr std::size_t bytes_around_frame = 64;

/// Counts come from another process, and must not overflow.
int sum_of_counts(int one, int other) {
  return static_cast<int>(std::min<std::int64_t>(std::int64_t{std::max(one, 0)} + std::max(other, 0), 1'000'000'000));
}

/// The end of a path says most.
std::string end_of_path(const std::string& path) {
  if (path.size() <= limits::label_bytes) return path;
  std::size_t start = path.size() - (limits::label_bytes - 3);
  while (start < path.size() && (static_cast<unsigned char>(path[start]) & 0xc0U) == 0x80U) ++start;
  return "..." + path.substr(start);
}

/// Each frame for which `is_left_out(index, the last one kept)` holds is counted in that one instead.
void leave_out(std::vector<Frame>& frames, const auto& is_left_out) {
  std::vector<Frame> kept;
  for (std::size_t index = 0; index < frames.size(); ++index) {
    if (!kept.empty() && is_left_out(index, kept.back())) {
      kept.back().omitted = sum_of_counts(kept.back().omitted, sum_of_counts(frames[index].omitted, 1));
    } else {
      kept.push_back(frames[index]);
    }
  }
  frames = std::move(kept);
}

void shorten(Stack& stack) {
  std::vector<Frame>& frames = stack.frames;
  leave_out(frames, [&](std::size_t index, const Frame& last) {
    return frames[index].line == last.line && frames[index].function == last.function &&
           frames[index].file == last.file;
  });
  if (frames.size() > limits::stack_frames) {
    const auto first_own = static_cast<std::size_t>(std::ranges::find_if(frames, &Frame::is_own) - frames.begin());
    leave_out(frames, [&](std::size_t index, const Frame& /*last*/) {
      return index >= limits::stack_frames - outermost_frames_kept - 1 && index != first_own &&
             index < frames.size() - outermost_frames_kept;
    });
  }
  for (Frame& frame : frames) {
    frame.file = end_of_path(frame.file);
    frame.function = shortened(frame.function, limits::label_bytes);
    frame.omitted = sum_of_counts(frame.omitted, 0);
  }
  stack.thread = shortened(stack.thread, limits::label_bytes);
  stack.threads = sum_of_counts(std::max(stack.threads, 1), 0);
}

std::size_t bytes_of(const Stack& stack) {
  std::size_t bytes = stack.thread.size();
  for (const Frame& frame : stack.frames) bytes += frame.file.size() + frame.function.size() + bytes_around_frame;
  return bytes;
}

}  // namespace

const Frame* Whereabouts::place() const {
  if (stacks.empty() || stacks.front().frames.empty()) return nullptr;
  const std::vector<Frame>& frames = stacks.front().frames;
  const auto own = std::ranges::find_if(frames, &Frame::is_own);
  return own == frames.end() ? &frames.front() : &*own;
}

void make_safe(Whereabouts& whereabouts) {
  using enum Whereabouts::Outcome;
  if (whereabouts.outcome != read) {
    const bool is_known = whereabouts.outcome == blocked || whereabouts.outcome == off;
    whereabouts = {is_known ? whereabouts.outcome : unavailable};
    return;
  }
  std::vector<Stack>& kept = whereabouts.stacks;
  int omitted = sum_of_counts(whereabouts.omitted_threads, 0);
  std::size_t bytes = 0;
  for (Stack& stack : std::exchange(kept, {})) {
    if (stack.frames.empty()) continue;
    shorten(stack);
    if (const auto equal = std::ranges::find(kept, stack.frames, &Stack::frames); equal != kept.end()) {
      equal->threads = sum_of_counts(equal->threads, stack.threads);
    } else if (kept.size() < limits::stacks && bytes + bytes_of(stack) <= limits::stack_bytes) {
      bytes += bytes_of(stack);
      kept.push_back(std::move(stack));
    } else {
      omitted = sum_of_counts(omitted, stack.threads);
    }
  }
  whereabouts.omitted_threads = omitted;
  if (kept.empty()) whereabouts = {unavailable};
}

std::string describe(const Frame& frame) {
  return fmt::format("{}:{} in {}", printable(frame.file), frame.line, printable(frame.function));
}

std::string describe(const Whereabouts& whereabouts) {
  if (const Frame* place = whereabouts.place()) return "at " + describe(*place);
  if (whereabouts.outcome != Whereabouts::Outcome::blocked) return {};
  return "probably in native code that holds the interpreter's lock (the GIL), so its line cannot be read";
}

}  // namespace rallypoint::detail
