#include "tests/model/player.hpp"

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>
#include <thread>

#include "tests/model/open_call.hpp"

namespace rallypoint::model {
namespace {

class Player {
 public:
  Player(const Program& program, Communicator& world, std::vector<Result>& results)
      : program_(program),
        world_(world),
        rank_(world.rank()),
        results_(results),
        groups_(program.groups.size()),
        open_(program.calls.size()) {
    for (const Call& call : program.calls) groups_[call.group].calls_left += call.caller == rank_ ? 1 : 0;
  }

  void play() {
    const std::vector<Script>& scripts = program_.scripts[rank_];
    std::vector<std::jthread> threads;
    for (const Script& script : std::span(scripts).subspan(1)) threads.emplace_back([&] { follow(script); });
    follow(scripts.front());
    threads.clear();
    if (error_) std::rethrow_exception(error_);
  }

 private:
  struct Slot {
    std::optional<Communicator> comm;
    /// This rank's calls on it that have yet to start, or to return if they block.
    int calls_left = 0;
  };

  void follow(std::span<const Action> script) {
    try {
      while (!script.empty()) {
        const bool takes_next = script.size() > 1 && script[0].verb == Verb::go_on_in_callback &&
                                script[1].verb < Verb::on_done && program_.calls[script[1].call].kind != Kind::leave;
        perform(script[0], takes_next ? &script[1] : nullptr);
        script = script.subspan(takes_next ? 2 : 1);
      }
    } catch (const std::exception& error) {
      update([&] { error_ = error_ ? error_ : std::current_exception(); });
      world_.abort(error.what());
    }
  }

  void perform(const Action& action, const Action* next = nullptr) {
    if (action.verb <= Verb::start) return begin(action);
    if (action.verb >= Verb::on_done) return end_in_callback(action.call, next);
    OpenCall& open = *open_[action.call];
    if (action.verb == Verb::drop) open.drop_request();
    if (action.verb == Verb::wait) open.request().wait();
    while (action.verb == Verb::wait_in_slices && !open.request().wait(Seconds(0.0003))) continue;
    while (action.verb == Verb::poll && !open.request().done()) std::this_thread::sleep_for(Seconds(0.0001));
    results_[action.call] = open.finish();
    // Polling does not tell success from failure.
    if (action.verb == Verb::poll) open.request().wait();
  }

  void end_in_callback(int call, const Action* next) {
    bool has_run = false;
    std::exception_ptr failure;
    open_[call]->request().on_done([&](const std::exception_ptr& error) {
      try {
        if (error) std::rethrow_exception(error);
        results_[call] = open_[call]->finish();
        if (next != nullptr) perform(*next);
      } catch (...) {
        failure = std::current_exception();
      }
      update([&] { has_run = true; });
    });
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return has_run; });
    if (failure) std::rethrow_exception(failure);
  }

  void begin(const Action& action) {
    const Call& call = program_.calls[action.call];
    Slot& slot = groups_[call.group];
    await([&] { return call.group == 0 || slot.comm; });
    Communicator& comm = call.group == 0 ? world_ : *slot.comm;
    if (call.kind == Kind::leave) {
      await([&] { return slot.calls_left == 1; });
      comm.leave();
      results_[action.call].has_ended = true;
    } else if (call.kind == Kind::split) {
      adopt(action.call, comm.split(call.color, call.key, {.label = call.label}));
    } else if (call.kind == Kind::subgroup) {
      adopt(action.call, comm.subgroup(call.ranks, call.label));
    } else {
      const Group& group = program_.groups[call.group];
      OpenCall& open = *(open_[action.call] = std::make_unique<OpenCall>(call, group.rank_of(rank_), group.size()));
      if (action.verb == Verb::start) open.start(comm);
      if (action.verb == Verb::block) open.block(comm);
      if (action.verb == Verb::block) results_[action.call] = open.finish();
    }
    update([&] { --slot.calls_left; });
  }

  void adopt(int call, std::optional<Communicator> comm) {
    const int made = program_.calls[call].made;
    if (comm.has_value() != (made != none)) throw std::logic_error("split gives a group exactly to ranks with a color");
    Result& result = results_[call];
    result.has_ended = true;
    if (!comm) return;
    result.rank = comm->rank();
    for (int rank = 0; rank < comm->world_size(); ++rank) result.members.push_back(comm->world_rank(rank));
    update([&] { groups_[made].comm = std::move(comm); });
  }

  template <class Change>
  void update(const Change& change) {
    const std::scoped_lock lock(mutex_);
    change();
    changed_.notify_all();
  }

  template <class Condition>
  void await(const Condition& condition) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return error_ || condition(); });
    if (error_) throw std::runtime_error("another thread failed");
  }

  const Program& program_;
  Communicator& world_;
  int rank_;
  std::vector<Result>& results_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::exception_ptr error_;
  std::vector<Slot> groups_;
  std::vector<std::unique_ptr<OpenCall>> open_;
};

}  // namespace

void play(const Program& program, Communicator& world, std::vector<Result>& results) {
  Player(program, world, results).play();
}

}  // namespace rallypoint::model
