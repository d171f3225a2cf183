#include "worker/control/stack_reader.hpp"

#include <exception>
#include <system_error>
#include <utility>

#include "common/base/threads.hpp"

namespace rallypoint::detail {
namespace {

Whereabouts whereabouts_from(const std::function<std::vector<ThreadStack>()>& read_stacks) try {
  Whereabouts whereabouts{Whereabouts::Outcome::read};
  for (ThreadStack& thread : read_stacks()) {
    Stack& stack = whereabouts.stacks.emplace_back(Stack{std::move(thread.name)});
    for (StackFrame& frame : thread.frames) {
      stack.frames.push_back({std::move(frame.file), frame.line, std::move(frame.function), frame.is_own});
    }
  }
  make_safe(whereabouts);
  return whereabouts;
} catch (const std::exception&) {
  // Looking at a job must never end it.
  return {};
}

}  // namespace

void read_stacks_aside(const WorkerConfig& config, EventLoop& loop, const std::function<void(Whereabouts)>& on_read) {
  try {
    start_thread([read_stacks = config.read_stacks, post = loop.mailbox(), on_read] {
      post(std::bind_front(on_read, whereabouts_from(read_stacks)));
    }).detach();
  } catch (const std::system_error&) {
    loop.post(std::bind_front(on_read, Whereabouts{}));
  }
}

}  // namespace rallypoint::detail
