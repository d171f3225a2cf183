#include "tests/model/scripts.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>
#include <utility>

namespace rallypoint::model {
namespace {

/// Writes the scripts of one rank.
class ScriptWriter {
 public:
  ScriptWriter(const Program& program, int rank, Dice& dice)
      : program_(program), rank_(rank), dice_(dice), threads_(dice.pick({1, 1, 2, 3})) {
    for (const Call& call : program.calls) {
      if (call.caller != rank || !call.sends()) continue;
      copied_[receiver_of(call)] += cost_of_a_message + (call.input.size() <= most_copied ? call.input.size() : 0);
    }
  }

  std::vector<Script> write(const std::vector<int>& step_ends) {
    for (int step = 0; step < std::ssize(step_ends); ++step) {
      for (int index = step == 0 ? 0 : step_ends[step - 1]; index < step_ends[step]; ++index) {
        const Call& call = program_.calls[index];
        if (call.caller == rank_) thread_for(call).to_start[{call.group, call.stream}].push_back(index);
      }
      for (Thread& thread : threads_) {
        start_all(thread, step);
        end_some(thread, step, step + 1 == std::ssize(step_ends));
      }
    }
    std::vector<Script> scripts;
    scripts.reserve(threads_.size());
    for (Thread& thread : threads_) scripts.push_back(std::move(thread.script));
    return scripts;
  }

 private:
  /// A group and a stream.
  using Queue = std::pair<int, int>;

  struct Thread {
    Script script;
    std::map<Queue, std::deque<int>> to_start;
    std::vector<int> open;
  };

  [[nodiscard]] int receiver_of(const Call& send) const { return program_.groups[send.group].members[send.peer]; }

  Thread& thread_for(const Call& call) {
    return threads_[owners_.try_emplace({call.group, call.stream}, dice_.below(threads_.size())).first->second];
  }

  /// Each rank mixes the queues in its own way, so ranks start calls on two groups in opposite orders.
  void start_all(Thread& thread, int step) {
    int last = none;
    while (!thread.to_start.empty()) {
      const auto queue = std::next(thread.to_start.begin(), dice_.below(thread.to_start.size()));
      const int index = queue->second.front();
      queue->second.pop_front();
      if (queue->second.empty()) thread.to_start.erase(queue);

      const Call& call = program_.calls[index];
      if (call.kind >= Kind::allreducev) {
        last = index;
        continue;
      }
      const bool may_wait = thread.to_start.empty() && last == none && call.due <= step;
      const bool blocks = (may_wait || needs_no_receive(call)) && !dice_.one_in(3);
      thread.script.push_back({blocks ? Verb::block : Verb::start, index});
      if (!blocks) thread.open.push_back(index);
    }
    if (last != none) thread.script.push_back({Verb::block, last});
  }

  /// A program begins with no message under way.
  bool needs_no_receive(const Call& call) {
    return call.kind == Kind::send && call.input.size() <= most_copied && copied_[receiver_of(call)] <= window;
  }

  void end_some(Thread& thread, int step, bool ends_all) {
    dice_.shuffle(thread.open);
    for (const int index : std::exchange(thread.open, {})) {
      const Call& call = program_.calls[index];
      if (call.due > step || (!ends_all && dice_.one_in(2))) {
        thread.open.push_back(index);
        continue;
      }
      const Verb verb = dice_.pick({Verb::wait, Verb::wait, Verb::wait, Verb::wait_in_slices, Verb::poll, Verb::drop,
                                    Verb::on_done, Verb::go_on_in_callback});
      thread.script.push_back({verb == Verb::drop && call.receives() ? Verb::wait : verb, index});
    }
  }

  const Program& program_;
  int rank_;
  Dice& dice_;
  std::vector<Thread> threads_;
  std::map<Queue, int> owners_;
  /// By the receiver's world rank, over the whole program.
  std::map<int, std::size_t> copied_;
};

}  // namespace

void write_scripts(Program& program, const std::vector<int>& step_ends, Dice& dice) {
  for (int rank = 0; rank < program.groups.front().size(); ++rank) {
    program.scripts.push_back(ScriptWriter(program, rank, dice).write(step_ends));
  }
}

}  // namespace rallypoint::model
